#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace replayring {

// Such as 1_000_000, 8GiB, 8Gi, 1.5 GB or 512M. K, M, G and T count in thousands, and with an i in
// 1,024s.
absl::StatusOr<int64_t> ParseSize(absl::string_view text);

// Such as 90, 1.5s, 5m or 1h30m. A plain number is seconds.
absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text);

// Such as "1.5 GiB".
std::string FormatBytes(uint64_t count);

}  // namespace replayring
