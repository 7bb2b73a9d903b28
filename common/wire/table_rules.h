#pragma once

// Rules for a table's records that the daemon applies, and that a client applies first.

#include <vector>

#include "absl/status/statusor.h"
#include "common/tensor/schema.h"
#include "replayring/v1/table.pb.h"

namespace replayring {

// Whether a field is one real number, as a priority or a version must be.
bool IsOneNumber(const Field& field);

// (priority + 1e-8)^alpha for each element, or an error for one that is negative or too large.
absl::StatusOr<std::vector<double>> PriorityWeights(const Tensor& priorities, double alpha);

// The inverse, up to rounding. With an alpha of 0 a weight says nothing, and this gives 1.
double PriorityOf(double weight, double alpha);

// Refuses a record whose texts make it larger than the limit, or than the table's max_bytes.
absl::Status CheckTextSizes(const Schema& schema, const v1::TableOptions& options,
                            const std::vector<Tensor>& columns);
// Checks that, and the priorities, of records that fit the schema.
absl::Status CheckRecords(const Schema& schema, const v1::TableOptions& options,
                          const std::vector<Tensor>& columns);

}  // namespace replayring
