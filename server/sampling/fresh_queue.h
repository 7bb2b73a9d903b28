#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "replayring/disk/format.pb.h"
#include "server/storage/arrival_queue.h"
#include "server/storage/range.h"

namespace replayring {

// Cuts each stream into windows that do not overlap, and hands each out once, oldest first. An
// episode is queued as a window of its first record.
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
  // The episode that starts there has been finished, or has been cut off.
  void PushEpisode(size_t slot, int64_t first, int64_t arrival);
  void DropEpisode(size_t slot, int64_t first) {
    dropped_ += first >= streams_[slot].served_to ? 1 : 0;
  }
  void EvictBefore(size_t slot, int64_t position);

  int64_t end(size_t slot) const { return streams_[slot].unfinished.stop; }
  int64_t window_start(size_t slot) const { return streams_[slot].unfinished.start; }
  // The first position from which nothing has been served.
  int64_t FirstUnserved(size_t slot) const;
  // The records before `position` need no more serving.
  void NoteServed(size_t slot, int64_t position);
  // For a queue that takes the place of one with other windows: leaves out what that has served.
  void Follow(const FreshQueue& earlier);
  // Starts each stream's next window where a queue of the same length and records does.
  void CutLike(const FreshQueue& other);

  // Appends up to `count` windows to `slices`, and what PutBack needs of them to `taken`.
  void Take(int64_t count, std::vector<Slice>& slices, Runs& taken);
  // No stream of theirs may have been reset since.
  void PutBack(const Runs& taken);

  void Save(size_t slot, disk::Checkpoint::Stream& saved) const;
  void Restore(size_t slot, Range held, const disk::Checkpoint::Stream& saved);
  void RestoreDropped(int64_t dropped) { dropped_ = dropped; }

 private:
  struct Stream {
    int64_t oldest = 0;
    Range unfinished;
    int64_t served_to = 0;
  };

  int64_t length_;
  std::vector<Stream> streams_;
  ArrivalQueue windows_;
  int64_t dropped_ = 0;
};

}  // namespace replayring
