#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace replayring {

// Such as 1_000_000, 8GiB, 8Gi, 1.5 GB or 512M. K, M, G and T count in thousands, and with an i in
// 1,024s.
absl::StatusOr<int64_t> ParseSize(absl::string_view text);

// Such as "1.5 GiB".
std::string FormatBytes(double bytes);

}  // namespace replayring
