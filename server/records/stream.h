#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "server/records/arrival_times.h"
#include "server/sampling/slice_rules.h"
#include "server/storage/ring.h"

namespace replayring {

// The writer that has a stream.
struct Owner {
  uint64_t writer_id = 0;
  uint64_t epoch = 0;
  // Of its last chunk that had records for the stream.
  uint64_t sequence = 0;
  bool closed = false;
  // The journal's number for its last open or write.
  uint64_t event = 0;
};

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

// What has happened to a stream since the last checkpoint, besides what the journal has.
struct StreamChanges {
  ChangedPositions records;
  ChangedPositions weights;
  // The weights of the records from here on have never been saved.
  int64_t first_new = 0;
};

struct Stream {
  Range held() const { return {ring.oldest(), ring.end()}; }

  std::string name;
  // No other stream of the table ever has it.
  uint64_t serial;
  // Its small number in the sampler, which is used again once it is dropped.
  size_t slot;
  Ring ring;
  // The positions, above the oldest, that follow a gap.
  SlidingVector<int64_t> gaps;
  Owner owner;
  StreamChanges changes;
  ArrivalTimes arrivals;
};

}  // namespace replayring
