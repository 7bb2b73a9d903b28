#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "server/sampling/position_set.h"

namespace replayring {

// The whole units that each stream holds: its windows of one length, or its finished episodes.
class Units {
 public:
  // Without a length they are episodes.
  explicit Units(std::optional<int64_t> length) : length_(length) {}

  int64_t size() const { return size_; }
  size_t index_bytes() const { return bytes_; }
  size_t slot_count() const { return streams_.size(); }
  const PositionSet& firsts(size_t slot) const { return streams_[slot].firsts; }
  // The unit that starts there.
  Range At(size_t slot, int64_t first) const;
  // The records of the unfinished unit, those that have gone included.
  Range open(size_t slot) const { return streams_[slot].open; }
  // Whether a unit starts there, finished or not.
  bool BeginsAt(size_t slot, int64_t position) const;

  // Starts an empty stream. If `in_mid_episode`, its first records end one whose start has gone.
  void Reset(size_t slot, int64_t end, bool in_mid_episode);
  void Extend(size_t slot, int64_t count);
  // Gives up the unfinished unit.
  void Cut(size_t slot) { streams_[slot].open.start = streams_[slot].open.stop; }
  // Ends the unfinished episode, and returns whether it is whole.
  bool Finish(size_t slot);
  void EvictBefore(size_t slot, int64_t position);

  void Save(size_t slot, disk::Checkpoint::Stream& saved) const;
  // For a slot that has just been reset.
  void Restore(size_t slot, Range held, const disk::Checkpoint::Stream& saved);

 private:
  struct Stream {
    int64_t oldest = 0;
    Range open;
    PositionSet firsts;
    // Of episodes only.
    PositionSet lasts;
  };

  // Keeps the totals while `change` works on the stream.
  template <typename Change>
  void Update(size_t slot, Change change);

  std::optional<int64_t> length_;
  std::vector<Stream> streams_;
  int64_t size_ = 0;
  size_t bytes_ = 0;
};

}  // namespace replayring
