#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "replayring/v1/table.pb.h"
#include "server/sampling/boundaries.h"
#include "tensor/schema.h"

namespace replayring {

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
  static absl::StatusOr<std::shared_ptr<const TableSchema>> Create(const Schema& stored,
                                                                   const v1::TableOptions& options);

  Schema stored;
  // The records of a batch: the stored fields and the marks that they lack.
  Schema sampled;
  Marks marks;
  // Indexes into `stored`.
  BoundaryColumns boundaries;
  // Of the stored fields. It is never 0.
  uint64_t fingerprint;
};

}  // namespace replayring
