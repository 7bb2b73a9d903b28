#pragma once

// The records that the C++ peer writes, and its commands' JSON to and from the client's types.

#include <replayring/client.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace replayring::client {

using Json = nlohmann::json;
using Result = absl::StatusOr<Json>;

// Each stream gets the values from `first` on. The last dimension is time.
absl::StatusOr<TensorDict> Steps(int64_t first, const Shape& shape, bool has_extra);
// Two records of every dtype, as in peer.py.
absl::StatusOr<TensorDict> Patterns(size_t salt, const std::vector<std::string>& texts);

v1::TableOptions OptionsOf(Json options);
Tensor HandlesOf(const Json& pairs);
// leaves.py has the form of whole records.
absl::StatusOr<TensorDict> RecordsOf(const Json& leaves);

Json LeavesOf(const TensorDict& records);
Json PairsOf(const Tensor& handles);
// Empty if there is no such key.
Json ValuesOf(const TensorDict& records, const std::string& key);
Result Describe(const absl::StatusOr<Batch>& batch);
Result Applied(const absl::StatusOr<Outcomes>& outcomes);

}  // namespace replayring::client
