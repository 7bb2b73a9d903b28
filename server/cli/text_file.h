#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace replayring {

// UTF-8 with "\n" for line endings, from UTF-8 or UTF-16 as editors and shells save them.
absl::StatusOr<std::string> DecodeText(absl::string_view bytes);

// The same for a file of at most 4 MiB. An error names it.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

// "; did you mean NAME?" for the nearest of `known`, or nothing if none is near.
std::string SuggestName(absl::string_view name, const std::vector<std::string>& known,
                        size_t max_edits = 4);

}  // namespace replayring
