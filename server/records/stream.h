#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "server/records/arrival_times.h"
#include "server/records/changed_positions.h"
#include "server/storage/ring.h"
#include "server/storage/sliding_vector.h"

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
  // The records that the stream has of the chunk after `sequence`, if a view has let in only some.
  int64_t partial_records = 0;
};

struct Stream {
  Range held() const { return ring.held(); }
  // The records from `start`, up to a gap and at most `count`.
  Range PieceFrom(int64_t start, int64_t count) const {
    const auto gap = std::ranges::upper_bound(gaps.items(), start);
    return {start, std::min(start + count, gap != gaps.items().end() ? *gap : ring.end())};
  }
  bool HasGapAt(int64_t position) const {
    return std::ranges::binary_search(gaps.items(), position);
  }
  // Whether no record that has gone came right before the oldest.
  bool oldest_follows_gap() const { return last_passed_gap == ring.oldest(); }

  std::string name;
  // It counts the table's streams, so no other ever has it.
  uint64_t serial;
  // Its index in the arrays of the store and its views, which a later stream may get.
  size_t slot;
  Ring ring;
  // The positions, above the oldest, that follow a gap.
  SlidingVector<int64_t> gaps;
  // The last gap that is no longer among those. The stream's start counts as one.
  int64_t last_passed_gap = 0;
  // Counts the rows that writes have tried to stage, which tells whose follow each other.
  int64_t placed = 0;
  Owner owner;
  // The records that have been updated since the last checkpoint.
  ChangedPositions updated;
  ArrivalTimes arrivals;
};

// Rows of a chunk or of a patch that go to one stream.
struct Placement {
  Stream* stream;
  int64_t first_row;
  int64_t count;
};

}  // namespace replayring
