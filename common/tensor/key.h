#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace replayring {

// The path to an entry of a TensorDict, such as {"next", "done"}.
using Key = std::vector<std::string>;

// "reward" or ("next", "reward"), for messages.
std::string KeyName(const Key& key);

// The first few of `keys`, for messages.
std::string KeyList(const std::vector<Key>& keys);

bool StartsWith(const Key& key, const Key& prefix);

// `key` with its last part replaced.
Key Sibling(Key key, std::string name);

// `what` is the kind of name, such as "table name".
absl::Status CheckName(absl::string_view what, absl::string_view name);
absl::Status CheckKey(const Key& key);

}  // namespace replayring
