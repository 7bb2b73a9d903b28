#include "server/runtime/log_limiter.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace replayring {

std::optional<std::string> LogLimiter::Admit(const std::string& kind, int64_t now_micros) {
  constexpr int64_t kIntervalMicros = 60'000'000;
  const MutexLock lock(mutex_);
  const auto [entry, is_first] = kinds_.emplace(kind, History{now_micros, 0});
  History& history = entry->second;
  if (!is_first && now_micros - history.logged_at < kIntervalMicros) {
    ++history.left_out;
    return std::nullopt;
  }
  const int64_t left_out = std::exchange(history, {now_micros, 0}).left_out;
  return left_out == 0 ? "" : absl::StrCat(" (and ", left_out, " like it since the last report)");
}

}  // namespace replayring
