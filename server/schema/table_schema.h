#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "common/tensor/schema.h"
#include "replayring/v1/table.pb.h"
#include "server/schema/frame_group.h"

namespace replayring {

// The work of storing or sending records, in bytes copied.
inline size_t WorkOfCopying(size_t bytes, int64_t records) { return bytes + records * 128; }

// The field of a key that an option names.
absl::StatusOr<size_t> RequireKey(const Schema& schema, const char* option, const v1::Key& key);

// A table's fields, and how they are stored. It never changes. Adding keys makes a new one, in
// which the old fields have the same indexes, so a call may finish with the one that it began with.
struct TableSchema {
  // `offered` may have or lack the keys of the options' defaults.
  static absl::StatusOr<std::shared_ptr<const TableSchema>> Create(const Schema& offered,
                                                                   const v1::TableOptions& options);

  // An error unless `offered` is the declared fields, or lacks only some that have defaults.
  absl::Status CheckFits(const Schema& offered) const;
  // One record's value, as it is declared and as it is stored. The field must have a default.
  const Tensor& DefaultOf(size_t field) const;
  Tensor StoredDefault(size_t field) const;

  // Null unless the field's frames are shared.
  const FrameGroup* GroupOf(size_t field) const;
  // For a field that serves as a boundary or a mark, and so must be stored as it is.
  absl::Status CheckIsPlain(size_t field) const;

  // Refuses a write of `rows` records that would get too many bytes from these fields' defaults.
  absl::Status CheckDefaultsFit(std::span<const size_t> lacking, int64_t rows) const;

  // For the columns of all fields. Those with shared frames stay as they are, and those that a
  // write was `lacking`, in rising order, repeat their defaults.
  std::vector<Tensor> Compress(std::vector<Tensor> columns, std::span<const size_t> lacking) const;
  // These return the column itself if its field is not compressed.
  Tensor Compress(size_t field, Tensor column) const;
  absl::StatusOr<Tensor> Decompress(size_t field, Tensor column) const;

  bool MaySendCompressed(size_t field, std::span<const int> accepted_codecs) const;

  // As WorkOfCopying, for bytes that may also have to be compressed or expanded.
  size_t WorkFor(size_t bytes, int64_t records) const;

  // The keys that every write must have.
  Schema required;
  // Those, and then the ones with defaults.
  Schema declared;
  // The same fields, but one that is compressed or ragged is a single element of bytes. So is the
  // first of a group in `shared`, whose twin then has no bytes.
  Schema stored;
  // Of whole values. A group in `shared` has its own.
  std::vector<v1::Codec> codecs;
  std::vector<FrameGroup> shared;
  // The largest reach among those: so many evicted records of each stream are kept.
  int reach = 0;
  // The fields that next_of and frame_stack name, whether or not their frames are worth sharing.
  std::set<size_t> unpatchable;
  // The leaves and nodes to which next_of gives the next record's values.
  std::vector<Key> next_keys;
  std::vector<Tensor> defaults;
  // Of the declared fields. It is never 0.
  uint64_t fingerprint = 0;
};

}  // namespace replayring
