#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/base/metered.h"

namespace replayring {

// Why stored data needs memory.
struct MemoryUse {
  // Adds to what is stored. It stops at 90% of the limit, which leaves room for the other kind.
  static MemoryUse Growth() { return {true, 0}; }
  // Takes the place of stored data, of which `frees` bytes go as soon as it is stored.
  static MemoryUse Replacement(size_t frees = 0) { return {false, frees}; }
  // For a part of a change that has been admitted as a whole. It cannot fail.
  static MemoryUse Admitted() { return Replacement(size_t{1} << 62); }

  bool is_growth;
  size_t frees;
};

// Holds the daemon's memory to its limit. Stored data is counted here, and the buffers and messages
// of calls in progress count themselves: see Metered. Thread-safe.
class MemoryBudget {
 public:
  // Tests run many budgets in one process, beside buffers of their own.
  enum class Scope : uint8_t { kStoredData, kWholeProcess };

  explicit MemoryBudget(size_t limit = std::numeric_limits<int64_t>::max(),
                        Scope scope = Scope::kStoredData)
      : limit_(limit), scope_(scope) {}

  // For stored data. NO_ROOM if the bytes do not fit.
  absl::Status Take(size_t bytes, MemoryUse use);
  // The same answer, without taking them.
  absl::Status CheckRoom(size_t bytes, MemoryUse use);
  // For bytes that exist already, and can only make later requests fail.
  void Count(size_t bytes) { stored_ += bytes; }
  void GiveBack(size_t bytes) { stored_ -= bytes; }

  // Keeps room for the buffers of a reply while it is built, or fails with NO_ROOM. A small reply
  // may pass the limit a little, so that one paused reader cannot stop the others.
  absl::StatusOr<Metered> ReserveReply(size_t bytes) const;
  // NO_ROOM if a write of this size should not wait in memory. Waiting writes leave room for the
  // samples that they are waiting for.
  absl::Status AdmitWaitingWrite(size_t bytes) const;
  // What the limit leaves for the messages that gRPC receives.
  size_t RoomForMessages() const;

  // What once fitted must fit again in recovery, however its blocks are cut this time, and even if
  // texts are read that later files shorten.
  enum class Ceiling : uint8_t { kUsual, kLimit, kNone };
  void SetCeiling(Ceiling ceiling) { ceiling_ = ceiling; }

  // Changes, and returns, the bytes that all tables will hold when they are full.
  int64_t Forecast(int64_t change) { return forecast_ += change; }

  size_t used() const;
  size_t limit() const { return limit_; }
  size_t growth_limit() const { return limit_ - limit_ / 10; }

 private:
  size_t MeteredBytes(Metered::Kind kind) const;
  absl::Status OutOfMemory(size_t bytes, const char* share_of_limit) const;

  const size_t limit_;
  const Scope scope_;
  std::atomic<size_t> stored_ = 0;
  std::atomic<int64_t> forecast_ = 0;
  std::atomic<Ceiling> ceiling_ = Ceiling::kUsual;
};

// Counts stored data that is not in blocks, such as an index, for as long as it exists.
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
