#pragma once

// Reading YAML, with errors that name their line.

#include <yaml-cpp/yaml.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/errors.h"

namespace replayring {

struct YamlEntry {
  std::string name;
  // Errors point at this, since an empty value has no place of its own.
  YAML::Node key;
  YAML::Node value;
};

// One document.
absl::StatusOr<YAML::Node> ParseYaml(const std::string& text);

// `status`, after the line of `node` if it came from a file.
absl::Status AtLine(const YAML::Node& node, const absl::Status& status);

// The error for `text` where `what` should stand.
absl::Status Expected(absl::string_view what, absl::string_view text);
absl::StatusOr<bool> ParseBool(const std::string& text);
// Whether `node` is `word` in any case, and without quotes.
bool IsPlainWord(const YAML::Node& node, absl::string_view word);

// The entries of a mapping, or none for an empty node. `what` is for the error if it is anything
// else. With `takes_lists`, a key may also be a list, whose entry has no name.
absl::StatusOr<std::vector<YamlEntry>> EntriesOf(const YAML::Node& node, absl::string_view what,
                                                 bool takes_lists = false);

absl::StatusOr<std::string> ScalarOf(const YAML::Node& node);
// One scalar, or a list of them.
absl::StatusOr<std::vector<std::string>> ScalarsOf(const YAML::Node& node);

}  // namespace replayring
