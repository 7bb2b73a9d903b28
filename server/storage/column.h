#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>

#include "server/storage/fixed_column.h"
#include "server/storage/packed_column.h"

namespace replayring {

// One field of one stream, addressed by position. Bytes that a Gather has taken never change.
class Column {
 public:
  explicit Column(const Field& field)
      : kind_(IsText(field.dtype) && field.bytes() > 0 ? Kind(PackedColumn(field.bytes()))
                                                       : Kind(FixedColumn(field.bytes()))) {}

  // Adds rows after the last. `held`, the stream's size with them, sets the size of new blocks.
  absl::Status Append(const SourceRows& rows, int64_t held, BlockPool& pool, MemoryUse use,
                      DeferredCopies& copies) {
    return std::visit([&](auto& c) { return c.Append(rows, held, pool, use, copies); }, kind_);
  }

  // Gives an empty column rows that are to be overwritten. Until then, texts are empty.
  absl::Status Reserve(Range positions, BlockPool& pool) {
    return std::visit([&](auto& c) { return c.Reserve(positions, pool); }, kind_);
  }

  // Lets go of the blocks that lie wholly before `position`. Returns the position at which the
  // next one can go, or an earlier one.
  int64_t DropBefore(int64_t position) {
    return std::visit([&](auto& c) { return c.DropBefore(position); }, kind_);
  }

  // Takes back the rows from `position`, which nobody may have read.
  void DropFrom(int64_t position) {
    std::visit([&](auto& c) { c.DropFrom(position); }, kind_);
  }

  // It cannot fail, so the caller checks first that there is room for the new texts and for
  // BytesToCopy. No Append may have copies left to make.
  void Overwrite(const SourceRows& rows, BlockPool& pool) {
    std::visit([&](auto& c) { c.Overwrite(rows, pool); }, kind_);
  }

  // The same for a column that nobody has read yet, which saves asking each block.
  void Fill(const SourceRows& rows, BlockPool& pool) {
    auto* numbers = std::get_if<FixedColumn>(&kind_);
    numbers != nullptr ? numbers->Fill(rows) : Overwrite(rows, pool);
  }

  // The bytes of the blocks that overwriting would copy, since a reader holds them. Among calls for
  // rising positions, `last_counted` keeps a block from counting twice.
  size_t BytesToCopy(Range positions, const void*& last_counted) const {
    const auto* numbers = std::get_if<FixedColumn>(&kind_);
    return numbers != nullptr ? numbers->BytesToCopy(positions, last_counted) : 0;
  }

  void Read(Range positions, Gather& gather) const {
    const auto* numbers = std::get_if<FixedColumn>(&kind_);
    numbers != nullptr ? numbers->Read(positions, gather)
                       : std::get<PackedColumn>(kind_).Read(positions, gather);
  }

  // Asks the cache for what Read will need to find that position. Each level needs the one before.
  void Prefetch(int level, int64_t position) const {
    if (const auto* numbers = std::get_if<FixedColumn>(&kind_)) numbers->Prefetch(level, position);
  }

  // Without their lengths.
  size_t TextBytes(Range positions) const {
    const auto* texts = std::get_if<PackedColumn>(&kind_);
    return texts != nullptr ? texts->TextBytes(positions) : 0;
  }

 private:
  using Kind = std::variant<FixedColumn, PackedColumn>;

  Kind kind_;
};

}  // namespace replayring
