#pragma once

// The commands that work on a data folder while no daemon has it. They report to standard output.

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace replayring {

absl::Status VerifyFolder(const std::string& path);
absl::Status SalvageFolder(const std::string& path, const std::string& new_path,
                           std::optional<int64_t> memory_limit);

}  // namespace replayring
