#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "server/schema/boundaries.h"
#include "server/schema/table_schema.h"

namespace replayring {

// Where episodes end by these options, even if no slices are cut there.
absl::StatusOr<BoundaryColumns> FindEpisodeEnds(const TableSchema& table,
                                                const v1::TableOptions& options);
// The same, but none for options by which episodes do not cut slices.
absl::StatusOr<BoundaryColumns> FindBoundaries(const TableSchema& table,
                                               const v1::TableOptions& options);

// A table's schema, with the fields that one view's options name looked up.
struct ViewSchema {
  // Indexes into `sampled`.
  struct Marks {
    std::optional<size_t> truncated;
    std::optional<size_t> done;
    std::optional<size_t> terminated;
    std::optional<size_t> init;
    std::optional<size_t> mask;
  };

  // Refuses a schema that lacks a key that the options need, or holds something unfit there.
  static absl::StatusOr<ViewSchema> Create(std::shared_ptr<const TableSchema> table,
                                           const v1::TableOptions& options);

  std::shared_ptr<const TableSchema> table;
  // The records of a batch: the declared fields and the marks that they lack.
  Schema sampled;
  Marks marks;
  // Indexes into the table's fields.
  BoundaryColumns boundaries;
  std::optional<size_t> priority;
  std::optional<size_t> version;
};

}  // namespace replayring
