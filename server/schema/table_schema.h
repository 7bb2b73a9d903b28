#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/tensor/schema.h"
#include "replayring/v1/table.pb.h"
#include "server/schema/boundaries.h"

namespace replayring {

// The work of storing or sending records, in bytes copied.
inline size_t WorkOfCopying(size_t bytes, int64_t records) { return bytes + records * 128; }

// A table's schema, with the fields that its options name looked up. It never changes.
struct TableSchema {
  // Indexes into `sampled`.
  struct Marks {
    std::optional<size_t> truncated;
    std::optional<size_t> done;
    std::optional<size_t> terminated;
    std::optional<size_t> init;
    std::optional<size_t> mask;
  };

  // Refuses a schema that lacks a key that the options need, or holds something unfit there.
  static absl::StatusOr<std::shared_ptr<const TableSchema>> Create(const Schema& declared,
                                                                   const v1::TableOptions& options);

  // For the columns of all fields.
  std::vector<Tensor> Compress(std::vector<Tensor> columns) const;
  // These return the column itself if its field is not compressed.
  Tensor Compress(size_t field, Tensor column) const;
  absl::StatusOr<Tensor> Decompress(size_t field, Tensor column) const;

  // As WorkOfCopying, for bytes that may also have to be compressed or expanded.
  size_t WorkFor(size_t bytes, int64_t records) const;

  // As clients know it.
  Schema declared;
  // The same fields, but one that is compressed is a single element of bytes.
  Schema stored;
  std::vector<v1::Codec> codecs;
  // The records of a batch: the declared fields and the marks that they lack.
  Schema sampled;
  Marks marks;
  // Indexes into `stored`.
  BoundaryColumns boundaries;
  // Of the declared fields. It is never 0.
  uint64_t fingerprint;
};

}  // namespace replayring
