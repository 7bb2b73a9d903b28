#include "server/records/frame_gather.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "common/base/errors.h"
#include "common/wire/compression.h"

namespace replayring {

FrameGather::FrameGather(const TableSchema& schema, size_t field, int64_t slices, char* place)
    : group_(schema.GroupOf(field)),
      field_(&schema.declared.fields()[field]),
      first_slot_(field == group_->field ? 0 : group_->count),
      place_(place),
      memory_(std::make_shared<Memory>(
          Memory{Gather(schema.stored.fields()[group_->field], slices, 1)})) {
  runs_.reserve(slices);
}

void FrameGather::Add(const Ring& ring, Range positions) {
  const int64_t first = std::max(ring.kept().start, positions.start - group_->reach());
  ring.column(group_->field).Read({first, positions.stop}, memory_->rows);
  runs_.push_back({positions.start - first, positions.size()});
  records_ += positions.size();
}

absl::StatusOr<std::vector<PlainFrame>> FrameGather::Frames() {
  const FrameGroup& group = *group_;
  absl::flat_hash_map<const char*, char*> expanded;
  // Returns null for a frame that is damaged.
  const auto expand = [&](absl::string_view stored) -> const char* {
    if (group.codec == v1::CODEC_UNSPECIFIED) return stored.data();
    char*& plain = expanded[stored.data()];
    if (plain != nullptr) return plain;
    plain = memory_->expanded.emplace_back(group.frame_bytes()).data();
    return Decompress(group.codec, stored, plain, group.frame_bytes()) ? plain : nullptr;
  };

  const std::vector<absl::string_view> texts = memory_->rows.Texts();
  std::span<const absl::string_view> rows = texts;
  std::vector<PlainFrame> frames;
  frames.reserve(records_ * group.count);
  for (const auto [earlier, records] : runs_) {
    for (int64_t row = earlier; row < earlier + records; ++row) {
      for (int i = 0; i < group.count; ++i) {
        const std::optional<FrameLink> link = LinkIn(rows[row], first_slot_ + i);
        const auto stored = link && link->back <= row
                                ? FrameIn(group, rows[row - link->back], link->index)
                                : std::nullopt;
        const char* data = stored ? expand(*stored) : nullptr;
        if (data == nullptr)
          return absl::DataLossError("a frame of key " + KeyName(field_->key) + " is damaged");
        frames.push_back({data, *link});
      }
    }
    rows = rows.subspan(earlier + records);
  }
  return frames;
}

absl::StatusOr<Tensor> FrameGather::Finish() && {
  RR_ASSIGN_OR_RETURN(const std::vector<PlainFrame> frames, Frames());
  Rope values;
  char* out = place_;
  if (out != nullptr) {
    values = Bytes{nullptr, out, bytes()};
  } else if (CopiesNothing(*group_)) {
    values.Reserve(frames.size());
    for (const PlainFrame& frame : frames)
      values.Append(Bytes{memory_, frame.data, group_->frame_bytes()});
  } else {
    Buffer buffer(bytes());
    out = buffer.data();
    values = std::move(buffer).Freeze();
  }
  const size_t value_bytes = field_->bytes();
  for (int64_t i = 0; out != nullptr && i < records_; ++i) {
    StackFrames(*group_, std::span(frames).subspan(i * group_->count, group_->count),
                out + i * value_bytes);
  }
  return Tensor(field_->dtype, field_->ShapeUnder({records_}), std::move(values));
}

int64_t FirstSelfContained(const TableSchema& schema, const Ring& ring, int64_t start) {
  const Range doubtful = ring.kept().Within({start, start + schema.reach});
  int64_t first = start;
  for (const FrameGroup& group : schema.shared) {
    Gather gather(schema.stored.fields()[group.field], doubtful.size(), 1);
    if (doubtful.size() > 0) ring.column(group.field).Read(doubtful, gather);
    for (int64_t position = doubtful.start; const absl::string_view row : gather.Texts()) {
      for (int slot = 0; slot < group.slots(); ++slot) {
        if (position - LinkIn(row, slot).value_or(FrameLink()).back < start)
          first = std::max(first, position + 1);
      }
      ++position;
    }
  }
  return first;
}

}  // namespace replayring
