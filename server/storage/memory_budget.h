#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "absl/status/status.h"

namespace replayring {

enum class MemoryUse : uint8_t {
  // Adds to what is stored. It stops at 90% of the limit, which leaves room for the other kind.
  kGrowth,
  // Replaces stored data, or is soon given back.
  kTurnover,
};

// Counts the daemon's bytes against its limit. Thread-safe.
class MemoryBudget {
 public:
  explicit MemoryBudget(size_t limit = std::numeric_limits<int64_t>::max()) : limit_(limit) {}

  // NO_ROOM if the bytes do not fit.
  absl::Status Take(size_t bytes, MemoryUse use);
  void GiveBack(size_t bytes) { used_ -= bytes; }

  size_t used() const { return used_; }
  size_t limit() const { return limit_; }
  size_t growth_limit() const { return limit_ - limit_ / 10; }

 private:
  const size_t limit_;
  std::atomic<size_t> used_ = 0;
};

}  // namespace replayring
