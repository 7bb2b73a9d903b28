#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "server/sampling/slice_rules.h"
#include "server/storage/sliding_vector.h"

namespace replayring {

using Random = std::mt19937_64;

// The trajectories of one stream that offer a slice, with a running count of their slices. Each
// change takes constant time, and a draw at most a binary search.
class TrajectoryIndex {
 public:
  // `rules` say how slices are counted. The stream's next record has the position `end`.
  TrajectoryIndex(const SliceRules& rules, int64_t end) : rules_(rules), open_{end, end} {}

  int64_t slice_count() const;
  // The newest trajectory, which the next record joins unless Cut comes first.
  Range open() const { return open_; }

  void Extend(int64_t records);
  void Cut() { open_.start = open_.stop; }
  // The records up to there are in no trajectory.
  void SkipTo(int64_t position) { open_ = {position, position}; }
  // Returns what is left of a trajectory that offered slices and lost its front, if any.
  Range EvictBefore(int64_t position);

  size_t size() const { return entries_.size(); }

  // These need a positive slice count.
  Range DrawTrajectory(Random& random) const;
  Range DrawSlice(Random& random) const;
  // `position` must lie in a trajectory that offers a slice.
  Range TrajectoryAt(int64_t position) const;

 private:
  struct Entry {
    Range records;
    int64_t slices_before = 0;
  };

  int64_t Count(const Entry& entry) const { return rules_.CountSlices(entry.records.size()); }

  SliceRules rules_;
  Range open_;
  SlidingVector<Entry> entries_;
};

}  // namespace replayring
