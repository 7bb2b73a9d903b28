#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "server/storage/range.h"

namespace replayring {

// Positions, remembered in groups, so that a checkpoint can save only what has changed.
class ChangedPositions {
 public:
  // `group` must be the same in all calls.
  void Add(Range positions, int64_t group) {
    for (int64_t i = positions.start / group; i * group < positions.stop; ++i) groups_.insert(i);
    group_ = group;
  }

  // In no order.
  std::vector<Range> Ranges() const {
    std::vector<Range> ranges;
    ranges.reserve(groups_.size());
    for (const int64_t i : groups_) ranges.push_back({i * group_, (i + 1) * group_});
    return ranges;
  }

 private:
  int64_t group_ = 1;
  absl::flat_hash_set<int64_t> groups_;
};

// The priorities of a stream that a checkpoint has to save.
struct ChangedWeights {
  ChangedPositions updated;
  // Those of the records from here on have never been saved.
  int64_t first_unsaved = 0;
};

}  // namespace replayring
