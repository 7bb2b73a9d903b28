#include "common/base/units.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"

namespace replayring {

absl::StatusOr<int64_t> ParseSize(absl::string_view text) {
  constexpr absl::string_view kPrefixes = "kmgt";
  constexpr double kMaxSize = 0x1p56;
  const std::string lower =
      absl::AsciiStrToLower(absl::StrReplaceAll(absl::StripAsciiWhitespace(text), {{"_", ""}}));
  absl::string_view number = lower;
  absl::ConsumeSuffix(&number, "b");
  const bool is_binary = absl::ConsumeSuffix(&number, "i");
  const size_t prefix = number.empty() ? kPrefixes.npos : kPrefixes.find(number.back());
  double scale = 1;
  if (prefix != kPrefixes.npos) {
    scale = std::pow(is_binary ? 1024 : 1000, prefix + 1);
    number.remove_suffix(1);
  }
  double value = 0;
  if ((is_binary && scale == 1) || !absl::SimpleAtod(number, &value) ||
      !(value >= 0 && value * scale <= kMaxSize) || (scale == 1 && value != std::floor(value))) {
    return absl::InvalidArgumentError(Quote(text) +
                                      " is not a size such as 1_000_000, 512MB or 8GiB");
  }
  return std::llround(value * scale);
}

absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text) {
  const std::string compact = absl::StrReplaceAll(text, {{" ", ""}, {"min", "m"}});
  absl::Duration duration;
  if ((absl::ParseDuration(compact, &duration) || absl::ParseDuration(compact + "s", &duration)) &&
      duration >= absl::ZeroDuration()) {
    return duration;
  }
  return absl::InvalidArgumentError(Quote(text) + " is not a duration such as 30s, 5m or 1h");
}

std::string FormatBytes(uint64_t count) {
  auto bytes = static_cast<double>(count);
  if (bytes < 1024) return absl::StrFormat("%.0f B", bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return absl::StrFormat("%.1f %s", bytes, unit);
  }
  return absl::StrFormat("%.1f TiB", bytes / 1024);
}

}  // namespace replayring
