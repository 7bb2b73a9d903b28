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
  // For bytes that exist already, and can only make later requests fail.
  void Count(size_t bytes) { used_ += bytes; }
  void GiveBack(size_t bytes) { used_ -= bytes; }

  // What once fitted must fit again in recovery, however its blocks are cut this time, and even if
  // texts are read that later files shorten.
  enum class Ceiling : uint8_t { kUsual, kLimit, kNone };
  void SetCeiling(Ceiling ceiling) { ceiling_ = ceiling; }
  // Changes, and returns, the bytes that all tables will hold when they are full.
  int64_t Forecast(int64_t change) { return forecast_ += change; }

  size_t used() const { return used_; }
  size_t limit() const { return limit_; }
  size_t growth_limit() const { return limit_ - limit_ / 10; }

 private:
  const size_t limit_;
  std::atomic<size_t> used_ = 0;
  std::atomic<int64_t> forecast_ = 0;
  std::atomic<Ceiling> ceiling_ = Ceiling::kUsual;
};

// Counts memory that is not in blocks, for as long as it exists.
class Charge {
 public:
  explicit Charge(MemoryBudget& budget) : budget_(budget) {}
  ~Charge() { Set(0); }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

  void Set(size_t bytes);
  // Adds to the charge, or fails with NO_ROOM.
  absl::Status Add(size_t bytes, MemoryUse use);

 private:
  MemoryBudget& budget_;
  size_t bytes_ = 0;
};

}  // namespace replayring
