#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>

namespace replayring {

// Adds up the time during which it runs. It reads the clock only when it starts or stops.
class Stopwatch {
 public:
  // The clock must outlive it.
  explicit Stopwatch(const std::function<int64_t()>& now_micros) : now_micros_(now_micros) {}

  void SetRunning(bool runs) {
    if (runs == started_.has_value()) return;
    const int64_t now = now_micros_();
    micros_ += std::max<int64_t>(now - started_.value_or(now), 0);
    started_ = runs ? std::optional(now) : std::nullopt;
  }

  double Seconds() const {
    const int64_t running = started_ ? std::max<int64_t>(now_micros_() - *started_, 0) : 0;
    return static_cast<double>(micros_ + running) / 1e6;
  }

 private:
  const std::function<int64_t()>& now_micros_;
  int64_t micros_ = 0;
  std::optional<int64_t> started_;
};

}  // namespace replayring
