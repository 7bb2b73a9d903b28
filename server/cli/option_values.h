#pragma once

// The value of one option of a table or a view, to and from YAML.

#include <string>

#include "absl/status/statusor.h"
#include "replayring/v1/table.pb.h"
#include "server/cli/yaml.h"

namespace replayring {

// A name, or a list of them for a nested key.
absl::StatusOr<v1::Key> ReadKey(const YAML::Node& node);
std::string WriteKey(const v1::Key& key);

// `name` is a field of TableOptions, or "span", which needs slice_len to be set before it.
absl::Status SetOption(const std::string& name, const YAML::Node& value, v1::TableOptions& options);
// Empty for an option that is not set.
std::string WriteOption(const std::string& name, const v1::TableOptions& options);

}  // namespace replayring
