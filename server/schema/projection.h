#pragma once

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "common/tensor/schema.h"

namespace replayring {

// The part of a schema that a request asks for.
class Projection {
 public:
  // Each key is a leaf or a node. No keys means everything. `schema` must outlive the result.
  static absl::StatusOr<Projection> Create(const Schema& schema, const std::vector<Key>& keys);

  // In rising order.
  const std::vector<size_t>& fields() const { return fields_; }

  // Refuses a reply of this many records if it is past a limit.
  absl::Status CheckSize(int64_t records) const;

  // For a caller that would take a ragged key for bytes.
  absl::Status RefuseRagged() const;

  // Puts one column for each field into a TensorDict, with `leading` in place of their rows.
  TensorDict Assemble(std::vector<Tensor> columns, const Shape& leading) const;

 private:
  explicit Projection(const Schema& schema) : schema_(&schema) {}

  const Schema* schema_;
  std::vector<size_t> fields_;
  TensorDict structure_;
};

}  // namespace replayring
