#include "server/storage/column.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace replayring {
namespace {

constexpr size_t kMinBlockBytes = 256;
constexpr size_t kMaxBlockBytes = size_t{256} << 10;
// A column's first and last blocks are partly empty. This keeps the waste near 1/32.
constexpr int64_t kBlocksPerColumn = 32;

bool HeldByOthers(const Block& block) {
  if (block.use_count() > 1) return true;
  // use_count orders nothing. Taking a reference does: the last reader's loads come before it.
  return Block(block).use_count() > 2;
}

}  // namespace

Gather::Gather(const Field& field, int64_t rows, int64_t run_length)
    : field_(&field),
      rows_(rows),
      copies_(IsText(field.dtype) || run_length * field.bytes() < kMinDeferredBytes),
      copied_(copies_ ? rows * field.bytes() : 0) {}

void Gather::Add(const Block& block, const char* data, size_t size) {
  if (copies_) {
    std::memcpy(copied_.data() + copied_size_, data, size);
    copied_size_ += size;
  } else {
    shared_.Append(Bytes{block, data, size});
  }
}

Tensor Gather::Finish() && {
  Rope bytes = copies_ ? Rope(std::move(copied_).Freeze()) : std::move(shared_);
  bytes.Append(texts_);
  return {field_->dtype, field_->ShapeUnder({rows_}), std::move(bytes)};
}

int64_t Column::RowsInNewBlock(int64_t held) const {
  if (is_text_) return 1;
  const size_t wanted = held / kBlocksPerColumn;
  const size_t rows = std::clamp(wanted, kMinBlockBytes / row_bytes_, kMaxBlockBytes / row_bytes_);
  // Powers of two keep the sizes few, so that the pool finds a use for each.
  return static_cast<int64_t>(std::bit_floor(std::max<size_t>(rows, 1)));
}

size_t Column::Find(int64_t position) const {
  // Once a ring is full its blocks are mostly of one size, and counting back finds the right one.
  const Extent& last = extents_.back();
  const size_t from_back = (last.end() - 1 - position) / last.rows;
  if (from_back < extents_.size()) {
    const size_t guess = extents_.size() - 1 - from_back;
    if (extents_[guess].first <= position && position < extents_[guess].end()) return guess;
  }
  const auto extents = extents_.items();
  return std::ranges::upper_bound(extents, position, {}, &Extent::first) - extents.begin() - 1;
}

template <typename Visitor>
void Column::VisitParts(int64_t position, int64_t count, Visitor visit) const {
  if (row_bytes_ == 0 || count == 0) return;
  const int64_t stop = position + count;
  RR_CHECK(!extents_.empty() && extents_.front().first <= position &&
           stop <= extents_.back().end());
  for (size_t index = Find(position); position < stop; ++index) {
    const int64_t part = std::min(stop, extents_[index].end()) - position;
    visit(index, position, part);
    position += part;
  }
}

char* Column::Address(const Extent& extent, int64_t position) const {
  return extent.block.get() + (position - extent.first) * row_bytes_;
}

absl::Status Column::Append(const Rows& rows, int64_t held, BlockPool& pool, MemoryUse use,
                            DeferredCopies& copies) {
  if (row_bytes_ == 0) return absl::OkStatus();
  for (int64_t done = 0; done < rows.count;) {
    const int64_t position = rows.position + done;
    if (extents_.empty() || extents_.back().end() == position) {
      const int64_t count = RowsInNewBlock(held);
      const size_t text_bytes = rows.source.TextBytes(rows.source_row + done);
      const size_t size = count * row_bytes_ + text_bytes;
      RR_ASSIGN_OR_RETURN(Block block, pool.Allocate(size, use));
      extents_.push_back(
          {position, static_cast<uint32_t>(count), static_cast<uint32_t>(size), std::move(block)});
      text_bytes_ += text_bytes;
    }
    const Extent& last = extents_.back();
    const int64_t part = std::min(rows.count - done, last.end() - position);
    rows.source.CopyRows(rows.source_row + done, part, Address(last, position), copies);
    done += part;
  }
  return absl::OkStatus();
}

absl::Status Column::Reserve(int64_t position, int64_t count, BlockPool& pool) {
  if (row_bytes_ == 0) return absl::OkStatus();
  const int64_t rows = RowsInNewBlock(count);
  for (int64_t first = position; first < position + count; first += rows) {
    RR_ASSIGN_OR_RETURN(Block block, pool.Allocate(rows * row_bytes_, MemoryUse::Growth()));
    if (is_text_) std::memset(block.get(), 0, row_bytes_);
    extents_.push_back({first, static_cast<uint32_t>(rows),
                        static_cast<uint32_t>(rows * row_bytes_), std::move(block)});
  }
  return absl::OkStatus();
}

void Column::Forget(const Extent& extent) { text_bytes_ -= extent.size - extent.rows * row_bytes_; }

void Column::DropBefore(int64_t position) {
  for (; !extents_.empty() && extents_.front().end() <= position; extents_.pop_front()) {
    Forget(extents_.front());
  }
}

void Column::DropFrom(int64_t position) {
  for (; !extents_.empty() && extents_.back().first >= position; extents_.pop_back()) {
    Forget(extents_.back());
  }
}

absl::Status Column::PrepareOverwrite(const Rows& rows, BlockPool& pool, MemoryUse use,
                                      SlidingVector<Block>& texts) {
  absl::Status status;
  VisitParts(rows.position, rows.count, [&](size_t index, int64_t position, int64_t /*count*/) {
    Extent& extent = extents_[index];
    if (!status.ok() || (!is_text_ && !HeldByOthers(extent.block))) return;
    const size_t size = extent.rows * row_bytes_ +
                        rows.source.TextBytes(rows.source_row + position - rows.position);
    absl::StatusOr<Block> block = pool.Allocate(size, use);
    if (!block.ok()) {
      status = block.status();
    } else if (is_text_) {
      texts.push_back(*std::move(block));
    } else {
      std::memcpy(block->get(), extent.block.get(), size);
      extent.block = *std::move(block);
    }
  });
  return status;
}

void Column::Overwrite(const Rows& rows, SlidingVector<Block>& texts) {
  DeferredCopies copies;
  VisitParts(rows.position, rows.count, [&](size_t index, int64_t position, int64_t count) {
    Extent& extent = extents_[index];
    const int64_t source_row = rows.source_row + position - rows.position;
    if (is_text_) {
      Forget(extent);
      text_bytes_ += rows.source.TextBytes(source_row);
      extent.size = static_cast<uint32_t>(row_bytes_ + rows.source.TextBytes(source_row));
      extent.block = std::move(texts.front());
      texts.pop_front();
    }
    rows.source.CopyRows(source_row, count, Address(extent, position), copies);
  });
  copies.Run();
}

size_t Column::TextBytes(int64_t position, int64_t count) const {
  size_t bytes = 0;
  VisitParts(position, is_text_ ? count : 0,
             [&](size_t index, int64_t /*first*/, int64_t /*count*/) {
               bytes += extents_[index].size - row_bytes_;
             });
  return bytes;
}

void Column::Read(int64_t position, int64_t count, Gather& gather) const {
  VisitParts(position, count, [&](size_t index, int64_t first, int64_t part) {
    const Extent& extent = extents_[index];
    const char* data = Address(extent, first);
    gather.Add(extent.block, data, part * row_bytes_);
    if (is_text_) {
      gather.texts_.Append(Bytes{extent.block, data + row_bytes_, extent.size - row_bytes_});
    }
  });
}

}  // namespace replayring
