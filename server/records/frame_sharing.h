#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "server/records/chunk.h"
#include "server/records/frame_gather.h"
#include "server/records/stream.h"

namespace replayring {

// How many records could have repeated a frame of their group, and how many did.
struct Repeats {
  int64_t chances = 0;
  int64_t hits = 0;
};
// Of a next value as the next record's own, and of a stack's frames as it moves on by one.
struct GroupRepeats {
  Repeats next;
  Repeats stack;
};

// Gives a chunk its stored columns, in which a frame that repeats an earlier one is only a link.
// The first rows link to their streams' newest records, which are pinned under the table's lock.
class FrameSharing {
 public:
  FrameSharing(std::shared_ptr<const TableSchema> schema, std::span<const Placement> placements);

  // It needs no lock. Returns one entry for each of the schema's groups.
  absl::StatusOr<std::vector<GroupRepeats>> ApplyTo(Chunk& chunk) &&;

  // Whether that has been done, for streams that still end as they did.
  static bool IsCurrent(const Chunk& chunk, std::span<const Placement> placements);

  // Rows of the chunk for one stream.
  struct Run {
    Range rows;
    bool is_first;
    // For a stream's first run: whether a record comes right before it.
    bool follows_record;
  };

 private:
  std::shared_ptr<const TableSchema> schema_;
  std::vector<Chunk::StreamEnd> ends_;
  // Stream by stream.
  std::vector<Run> runs_;
  // For each group, the last value of each stream whose first run follows a record.
  std::vector<FrameGather> newest_;
};

}  // namespace replayring
