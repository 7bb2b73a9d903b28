#include "server/storage/fixed_column.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace replayring {
namespace {

constexpr size_t kMinBlockBytes = 256;
// Below this size, the bookkeeping of more blocks would cost more than their smaller waste saves.
constexpr size_t kSmallBlockBytes = 2048;
constexpr size_t kShortBlockRows = 16;
constexpr size_t kLongBlockRows = 1024;
constexpr size_t kMaxBlockBytes = size_t{256} << 10;
// A column's first and last blocks are partly empty. This keeps the waste near 1/32.
constexpr int64_t kBlocksPerColumn = 32;

bool HeldByOthers(const Block& block) {
  if (block.use_count() > 1) return true;
  // use_count orders nothing. Taking a reference does: the last reader's loads come before it.
  return Block(block).use_count() > 2;
}

}  // namespace

int64_t FixedColumn::RowsInNewBlock(int64_t held) const {
  const size_t wanted = std::max<size_t>(held / kBlocksPerColumn,
                                         std::min<size_t>(held / 8, kSmallBlockBytes / row_bytes_));
  const size_t least = row_bytes_ >= kMinDeferredBytes
                           ? 1
                           : std::max(kMinBlockBytes / row_bytes_,
                                      std::min(kShortBlockRows, kSmallBlockBytes / row_bytes_));
  // Find is quickest once the size has stopped growing, which this makes early for narrow rows.
  const size_t most = std::min(kMaxBlockBytes / row_bytes_,
                               std::max(kLongBlockRows, kSmallBlockBytes / row_bytes_));
  // A row may be larger than the largest block.
  const size_t rows = std::min(std::max(wanted, least), most);
  // With powers of two a shift finds a row's block, and a freed block fits the next one.
  return static_cast<int64_t>(std::bit_floor(std::max<size_t>(rows, 1)));
}

size_t FixedColumn::Search(int64_t position) const {
  const auto extents = extents_.items();
  return std::ranges::upper_bound(extents, position, {}, &Extent::first) - extents.begin() - 1;
}

template <typename Visitor>
void FixedColumn::VisitParts(Range positions, Visitor visit) const {
  if (row_bytes_ == 0 || positions.size() == 0) return;
  RR_CHECK(!extents_.empty() && extents_.front().first <= positions.start &&
           positions.stop <= extents_.back().end());
  for (size_t index = Find(positions.start); positions.size() > 0; ++index) {
    const int64_t stop = std::min(positions.stop, extents_[index].end());
    visit(index, Range{std::exchange(positions.start, stop), stop});
  }
}

absl::Status FixedColumn::Append(const SourceRows& rows, int64_t held, BlockPool& pool,
                                 MemoryUse use, DeferredCopies& copies) {
  if (row_bytes_ == 0) return absl::OkStatus();
  for (int64_t done = 0; done < rows.count;) {
    const int64_t position = rows.position + done;
    if (extents_.empty() || extents_.back().end() == position) {
      const int64_t count = RowsInNewBlock(held);
      RR_ASSIGN_OR_RETURN(Block block, pool.Allocate(count * row_bytes_, use));
      extents_.push_back({position, count, std::move(block)});
    }
    const Extent& last = extents_.back();
    const int64_t part = std::min(rows.count - done, last.end() - position);
    rows.source.CopyRows(rows.first_row + done, part, Address(last, position), copies);
    done += part;
  }
  return absl::OkStatus();
}

absl::Status FixedColumn::Reserve(Range positions, BlockPool& pool) {
  if (row_bytes_ == 0) return absl::OkStatus();
  const int64_t rows = RowsInNewBlock(positions.size());
  for (int64_t first = positions.start; first < positions.stop; first += rows) {
    RR_ASSIGN_OR_RETURN(Block block, pool.Allocate(rows * row_bytes_, MemoryUse::Growth()));
    extents_.push_back({first, rows, std::move(block)});
  }
  return absl::OkStatus();
}

int64_t FixedColumn::DropBefore(int64_t position) {
  while (!extents_.empty() && extents_.front().end() <= position) extents_.pop_front();
  return extents_.empty() ? position : extents_.front().end();
}

void FixedColumn::DropFrom(int64_t position) {
  while (!extents_.empty() && extents_.back().first >= position) extents_.pop_back();
}

size_t FixedColumn::BytesToCopy(Range positions, const void*& last_counted) const {
  size_t bytes = 0;
  VisitParts(positions, [&](size_t index, Range /*part*/) {
    const Extent& extent = extents_[index];
    if (std::exchange(last_counted, &extent) != &extent && extent.block.use_count() > 1) {
      bytes += extent.rows * row_bytes_;
    }
  });
  return bytes;
}

void FixedColumn::Overwrite(const SourceRows& rows, BlockPool& pool) {
  VisitParts(rows.positions(), [&](size_t index, Range /*part*/) {
    Extent& extent = extents_[index];
    if (HeldByOthers(extent.block)) {
      Block copy = *pool.Allocate(extent.rows * row_bytes_, MemoryUse::Admitted());
      std::memcpy(copy.get(), extent.block.get(), extent.rows * row_bytes_);
      extent.block = std::move(copy);
    }
  });
  Fill(rows);
}

void FixedColumn::Fill(const SourceRows& rows) {
  VisitParts(rows.positions(), [&](size_t index, Range part) {
    const int64_t first_row = rows.first_row + part.start - rows.position;
    rows.source.tensor().bytes().CopyTo(first_row * row_bytes_, part.size() * row_bytes_,
                                        Address(extents_[index], part.start));
  });
}

void FixedColumn::ReadParts(Range positions, Gather& gather) const {
  if (row_bytes_ == 0) gather.AddEmpty(positions.size());
  VisitParts(positions, [&](size_t index, Range part) {
    gather.Add(extents_[index].block, Address(extents_[index], part.start), part.size());
  });
}

}  // namespace replayring
