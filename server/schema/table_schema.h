#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/tensor/schema.h"
#include "replayring/v1/table.pb.h"

namespace replayring {

// The work of storing or sending records, in bytes copied.
inline size_t WorkOfCopying(size_t bytes, int64_t records) { return bytes + records * 128; }

// The field of a key that an option names.
absl::StatusOr<size_t> RequireKey(const Schema& schema, const char* option, const v1::Key& key);
absl::Status CannotCompress(const Key& key);
// A column for the records of a write that lack its key.
absl::StatusOr<Tensor> RepeatDefault(const Tensor& value, int64_t rows);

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

  // For the columns of all fields.
  std::vector<Tensor> Compress(std::vector<Tensor> columns) const;
  // These return the column itself if its field is not compressed.
  Tensor Compress(size_t field, Tensor column) const;
  absl::StatusOr<Tensor> Decompress(size_t field, Tensor column) const;

  // As WorkOfCopying, for bytes that may also have to be compressed or expanded.
  size_t WorkFor(size_t bytes, int64_t records) const;

  // The keys that every write must have.
  Schema required;
  // Those, and then the ones with defaults.
  Schema declared;
  // The same fields, but one that is compressed is a single element of bytes.
  Schema stored;
  std::vector<v1::Codec> codecs;
  std::vector<Tensor> defaults;
  // Of the declared fields. It is never 0.
  uint64_t fingerprint;
};

}  // namespace replayring
