#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "server/storage/arrival_queue.h"
#include "server/storage/range.h"

namespace replayring {

// Cuts each stream into windows that do not overlap, and hands each out once, oldest first.
class FreshQueue {
 public:
  using Runs = std::vector<ArrivalQueue::Run>;

  explicit FreshQueue(int64_t length) : length_(length), windows_(length) {}

  int64_t size() const { return windows_.size(); }
  // Windows that lost a record before they were handed out.
  int64_t dropped() const { return dropped_; }
  size_t index_bytes() const { return windows_.entry_count() * kBytesPerEntry; }

  // Any windows that the slot had go without counting as dropped.
  void Reset(size_t slot, int64_t end);
  // `count` more records, after which the table has received `arrivals`.
  void Extend(size_t slot, int64_t count, int64_t arrivals);
  // Records that are in no window.
  void Skip(size_t slot, int64_t count);
  // Gives up the unfinished window.
  void Cut(size_t slot) { Skip(slot, 0); }
  void EvictBefore(size_t slot, int64_t position);

  // Appends up to `count` windows to `slices`, and what PutBack needs of them to `taken`.
  void Take(int64_t count, std::vector<Slice>& slices, Runs& taken);
  // No stream of theirs may have been reset since.
  void PutBack(const Runs& taken);

  int64_t window_start(size_t slot) const { return streams_[slot].unfinished.start; }
  std::span<const int64_t> Save(size_t slot) const { return windows_.Save(slot); }
  void Restore(size_t slot, Range held, int64_t window_start, std::span<const int64_t> windows);
  void RestoreDropped(int64_t dropped) { dropped_ = dropped; }

 private:
  struct Stream {
    int64_t oldest = 0;
    Range unfinished;
  };

  int64_t length_;
  std::vector<Stream> streams_;
  ArrivalQueue windows_;
  int64_t dropped_ = 0;
};

}  // namespace replayring
