#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "server/records/frame_row.h"
#include "server/schema/table_schema.h"
#include "server/storage/gather.h"
#include "server/storage/ring.h"

namespace replayring {

// A Gather for a field whose frames are shared. Under the table's lock it pins the records' rows
// and those that they may link to. Outside it, it follows the links and stacks the frames again.
class FrameGather {
 public:
  // The schema must outlive it. With a `place`, that is where the tensor is built.
  FrameGather(const TableSchema& schema, size_t field, int64_t slices, char* place = nullptr);

  void Add(const Ring& ring, Range positions);
  size_t bytes() const { return records_ * field_->bytes(); }

  // The field's frames, record after record. They are good for as long as this is.
  absl::StatusOr<std::vector<PlainFrame>> Frames();
  absl::StatusOr<Tensor> Finish() &&;

  // Whether Finish can point at the frames where they are stored.
  static bool CopiesNothing(const FrameGroup& group) {
    return group.stripes == 1 && group.codec == v1::CODEC_UNSPECIFIED &&
           group.frame_bytes() >= kMinSharedBytes;
  }

 private:
  // Consecutive rows: those that are only linked to, and then the records'.
  struct Run {
    int64_t earlier;
    int64_t records;
  };
  struct Memory {
    Gather rows;
    std::vector<Buffer> expanded;
  };

  const FrameGroup* group_;
  const Field* field_;
  int first_slot_;
  char* place_;
  std::shared_ptr<Memory> memory_;
  std::vector<Run> runs_;
  int64_t records_ = 0;
};

// The first record from `start` on that links to none before `start`, or the end of those kept.
int64_t FirstSelfContained(const TableSchema& schema, const Ring& ring, int64_t start);

}  // namespace replayring
