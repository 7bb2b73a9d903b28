#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/v1/service.pb.h"
#include "server/schema/projection.h"
#include "server/schema/table_schema.h"
#include "server/storage/memory_budget.h"
#include "server/storage/range.h"

namespace replayring {

struct SampleRequest {
  int64_t slices = 0;
  std::vector<Key> keys;
  bool fresh = true;
  std::optional<Scalar> pad_value;
  std::optional<double> priority_beta;
  // Given for a shard's part of a batch.
  std::optional<int64_t> max_fresh;
  std::vector<int> accepted_codecs;
  // All of the batch will be copied, into memory that the caller has lent.
  bool is_copied = false;
};

// Leaves that are sent still compressed, for the client to expand.
using CompressedLeaves = std::map<Key, v1::Layout::Compressed>;
v1::Layout::Compressed DescribeCompressed(const Field& field, v1::Codec codec);

struct Batch {
  TensorDict records;
  v1::Slices slices;
  // Room for the copies that sending it takes.
  Metered reserved;
  // If the request had `max_fresh`.
  std::optional<v1::Offer> offer;
  CompressedLeaves compressed;
};

// How stored columns become the batch that a request asks for. All that can fail is checked when
// the plan is made, which is before anything is consumed.
class BatchPlan {
 public:
  static absl::StatusOr<BatchPlan> Create(std::shared_ptr<const TableSchema> schema,
                                          const v1::TableOptions& options,
                                          const SampleRequest& request);

  // The stored fields to gather.
  const std::vector<size_t>& stored_fields() const { return stored_fields_; }
  // Whether a short slice is to be gathered with its last record repeated.
  bool padded() const { return padded_; }

  const CompressedLeaves& compressed() const { return compressed_; }

  // Roughly, the bytes of a reply that will be copies.
  size_t copied_bytes() const { return copied_bytes_; }
  // That of building and sending it, in bytes copied.
  size_t work() const { return work_; }

  // Adds the marks and the pad value to the gathered columns.
  absl::StatusOr<TensorDict> Build(std::vector<Tensor> stored,
                                   const std::vector<Slice>& slices) const;

 private:
  BatchPlan(std::shared_ptr<const TableSchema> schema, Projection projection)
      : schema_(std::move(schema)), projection_(std::move(projection)) {}

  bool TakesPadValue(size_t field) const;
  Tensor Mark(size_t field, const Tensor& column, const std::vector<Slice>& slices) const;
  void ApplyPadValue(const std::vector<Slice>& slices, TensorDict& records) const;

  std::shared_ptr<const TableSchema> schema_;
  Projection projection_;
  std::vector<size_t> stored_fields_;
  CompressedLeaves compressed_;
  int64_t length_ = 1;
  bool padded_ = false;
  bool flat_ = false;
  size_t copied_bytes_ = 0;
  size_t work_ = 0;
  // For each field that takes the pad value, that value in its dtype.
  TensorDict pad_values_;
};

}  // namespace replayring
