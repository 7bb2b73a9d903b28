#include "server/records/frame_sharing.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "common/base/errors.h"

namespace replayring {
namespace {

Chunk::StreamEnd EndOf(const Placement& placement) {
  const Stream& stream = *placement.stream;
  const int64_t end = stream.ring.end();
  return {stream.serial, end, stream.ring.size() > 0 && !stream.HasGapAt(end)};
}

// Turns the whole values of one group into its stored column.
class FrameLinker {
 public:
  // `next` is null if the group has no twin.
  FrameLinker(const FrameGroup& group, const Tensor& values, const Tensor* next)
      : group_(group),
        columns_{&values, next},
        rows_(values.shape()[0]),
        links_(rows_ * group.slots()),
        records_{Record(group), Record(group)} {}

  // The rows that are linked next follow a record with these last frames, or with none.
  void Follow(std::span<const PlainFrame> frames) { earlier_ = frames; }

  void Link(int64_t row) {
    Record& record = records_[linked_++ % 2];
    Load(row, record);
    std::span<PlainFrame> frames = record.frames;
    uint8_t own = 0;
    for (int slot = 0; slot < group_.slots(); ++slot) {
      PlainFrame& frame = frames[slot];
      frame.data = Cut(record, slot);
      const std::optional<PlainFrame> expected = Expected(frames, slot);
      const bool repeats = expected && AreSame(*expected, frame);
      if (expected) Count(slot, repeats);
      // A stack is padded with one frame after a reset. A link to a frame of an earlier record is
      // not copied in this way, since that frame could then stay in use for ever.
      const bool pads = !repeats && slot > 0 && frames[slot - 1].link.back == 0 &&
                        AreSame(frames[slot - 1], frame);
      frame.link = repeats ? expected->link : pads ? frames[slot - 1].link : FrameLink{0, own++};
      links_[row * group_.slots() + slot] = frame.link;
    }
    own_frames_ += own;
    earlier_ = frames.last(group_.count);
  }

  // A row that was not linked, as a repeat is not, gets its first frame.
  Tensor Finish() {
    std::string column(rows_ * sizeof(uint32_t), 0);
    if (group_.codec == v1::CODEC_UNSPECIFIED) {
      column.reserve(column.size() + std::span(links_).size_bytes() +
                     own_frames_ * group_.frame_bytes());
    }
    Record& record = records_[0];
    for (int64_t row = 0; row < rows_; ++row) {
      const size_t start = column.size();
      const auto links = std::span(links_).subspan(row * group_.slots(), group_.slots());
      AppendLinks(links, column);
      for (int slot = 0, own = 0; slot < group_.slots(); ++slot) {
        if (links[slot].back != 0 || links[slot].index != own) continue;
        if (own++ == 0) Load(row, record);
        AppendFrame(group_, Cut(record, slot), column);
      }
      const auto length = static_cast<uint32_t>(column.size() - start);
      std::memcpy(&column[row * sizeof(length)], &length, sizeof(length));
    }
    return {DType::kBytes, {rows_}, Bytes::Own(std::move(column))};
  }

  const GroupRepeats& repeats() const { return repeats_; }

 private:
  struct Record {
    explicit Record(const FrameGroup& group)
        : frames(group.slots()),
          scratch(group.stripes > 1 ? group.slots() * group.frame_bytes() : 0) {}

    std::array<Bytes, 2> values;
    std::vector<PlainFrame> frames;
    Buffer scratch;
  };

  void Load(int64_t row, Record& record) const {
    const size_t size = group_.count * group_.frame_bytes();
    for (size_t i = 0; i < columns_.size() && columns_[i] != nullptr; ++i)
      record.values[i] = columns_[i]->bytes().Slice(row * size, size).Flatten();
  }

  const char* Cut(Record& record, int slot) const {
    const size_t offset = group_.stripes > 1 ? slot * group_.frame_bytes() : 0;
    return CutFrame(group_, record.values[slot / group_.count].data, slot % group_.count,
                    record.scratch.data() + offset);
  }

  // The frame that a slot repeats if all goes on as usual. The last slot has a new one.
  std::optional<PlainFrame> Expected(std::span<const PlainFrame> frames, int slot) const {
    if (slot == group_.slots() - 1) return std::nullopt;
    if (slot >= group_.count) return frames[slot - group_.count + 1];
    if (earlier_.empty()) return std::nullopt;
    PlainFrame frame = earlier_[group_.next ? slot : slot + 1];
    ++frame.link.back;
    return frame;
  }

  bool AreSame(const PlainFrame& a, const PlainFrame& b) const {
    return std::memcmp(a.data, b.data, group_.frame_bytes()) == 0;
  }

  // Of each kind of repeat, that of the newest frame stands for the record.
  void Count(int slot, bool repeats) {
    const bool is_next = group_.next && slot == group_.count - 1;
    if (!is_next && slot != group_.slots() - 2) return;
    Repeats& counts = is_next ? repeats_.next : repeats_.stack;
    ++counts.chances;
    counts.hits += repeats ? 1 : 0;
  }

  const FrameGroup& group_;
  std::array<const Tensor*, 2> columns_;
  int64_t rows_;
  std::vector<FrameLink> links_;
  // The one that is being linked, and the one before it.
  std::array<Record, 2> records_;
  std::span<const PlainFrame> earlier_;
  size_t linked_ = 0;
  size_t own_frames_ = 0;
  GroupRepeats repeats_;
};

}  // namespace

FrameSharing::FrameSharing(std::shared_ptr<const TableSchema> schema,
                           std::span<const Placement> placements)
    : schema_(std::move(schema)) {
  std::ranges::transform(placements, std::back_inserter(ends_), EndOf);
  for (const FrameGroup& group : schema_->shared)
    newest_.emplace_back(*schema_, group.next.value_or(group.field), std::ssize(placements));
  std::vector<Placement> by_stream(placements.begin(), placements.end());
  std::ranges::sort(by_stream, {}, [](const Placement& rows) {
    return std::pair(rows.stream->slot, rows.first_row);
  });
  const Stream* last = nullptr;
  for (const Placement& rows : by_stream) {
    const bool is_first = std::exchange(last, rows.stream) != rows.stream;
    const auto [serial, end, has_newest] = EndOf(rows);
    runs_.push_back({{rows.first_row, rows.first_row + rows.count}, is_first, has_newest});
    if (!is_first || !has_newest) continue;
    for (FrameGather& newest : newest_) newest.Add(rows.stream->ring, {end - 1, end});
  }
}

absl::StatusOr<std::vector<GroupRepeats>> FrameSharing::ApplyTo(Chunk& chunk) && {
  std::vector<GroupRepeats> repeats;
  for (size_t i = 0; i < newest_.size(); ++i) {
    const FrameGroup& group = schema_->shared[i];
    RR_ASSIGN_OR_RETURN(const std::vector<PlainFrame> newest, newest_[i].Frames());
    std::span<const PlainFrame> unused = newest;
    FrameLinker linker(group, chunk.Whole(group.field),
                       group.next ? &chunk.Whole(*group.next) : nullptr);
    for (const Run& run : runs_) {
      if (run.is_first) {
        const size_t frames = run.follows_record ? group.count : 0;
        linker.Follow(std::exchange(unused, unused.subspan(frames)).first(frames));
      }
      for (int64_t row = run.rows.start; row < run.rows.stop; ++row) linker.Link(row);
    }
    repeats.push_back(linker.repeats());
    chunk.Replace(group.field, linker.Finish());
    if (group.next) chunk.Replace(*group.next, Tensor(DType::kUint8, {chunk.rows(), 0}, {}));
  }
  chunk.linked_to = std::move(ends_);
  return repeats;
}

bool FrameSharing::IsCurrent(const Chunk& chunk, std::span<const Placement> placements) {
  return std::ranges::equal(chunk.linked_to, placements, {}, {}, EndOf);
}

}  // namespace replayring
