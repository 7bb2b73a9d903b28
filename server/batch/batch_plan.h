#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/mutex.h"
#include "replayring/v1/service.pb.h"
#include "server/batch/compressed_leaves.h"
#include "server/batch/returns.h"
#include "server/batch/sample_request.h"
#include "server/schema/definition.h"
#include "server/schema/projection.h"
#include "server/storage/memory_budget.h"
#include "server/storage/range.h"

namespace replayring {

// The slices of a batch, and the rows that they take in it.
struct BatchShape {
  int64_t slices = 0;
  int64_t rows = 0;
  // Of each slice, where they are padded.
  int64_t width = 0;

  bool operator==(const BatchShape&) const = default;
};

// How stored columns become the batch that a request asks for. Nothing can fail once the plan has
// been made and its size checked, which is before anything is consumed.
class BatchPlan {
 public:
  // The view has a schema.
  static absl::StatusOr<BatchPlan> Create(std::shared_ptr<const ViewDefinition> view,
                                          const SampleRequest& request);

  const std::shared_ptr<const TableSchema>& table_schema() const { return schema().table; }
  // The stored fields to gather.
  const std::vector<size_t>& stored_fields() const { return stored_fields_; }
  // Null unless it is for n-step returns. Then is_later says which stored fields they move on.
  const ReturnPlan* returns() const { return returns_.get(); }
  const std::vector<bool>& is_later() const { return is_later_; }
  // Whether it is also the plan for this request of its view.
  bool Serves(const SampleRequest& request) const;
  bool are_all_full() const;
  bool has_spare_padding() const { return spare_padding_ && padded() && view_->options.episodes(); }
  bool padded() const { return view_->options.pad_output(); }

  // For slices that have `records` in all, and `longest` in one.
  BatchShape ShapeOf(int64_t slices, int64_t records, int64_t longest) const;
  absl::Status CheckSize(const BatchShape& shape) const;
  // That of reading one slice of this length, as StepLock counts it.
  size_t CostOfSlice(int64_t length) const;
  // In bytes copied: roughly, the memory and the work that building and sending it take.
  struct Cost {
    size_t memory = 0;
    size_t work = 0;
  };
  Cost CostOf(const BatchShape& shape) const;

  // For each stored field, where in `memory` Encode will put it, or null if it is not to be
  // gathered there. Empty if that is not known beforehand.
  std::vector<char*> PlacesIn(std::span<char> memory, int64_t slices) const;

  // Adds the padding, the marks and the pad value to the gathered columns and to those that
  // Returns has `computed`. The result has the rows
  // of each of the batch's leaves, in order of key.
  absl::StatusOr<std::vector<Tensor>> Build(std::vector<Tensor> stored,
                                            const std::map<Key, Tensor>& computed,
                                            const std::vector<Slice>& slices,
                                            const BatchShape& shape) const;
  TensorDict Assemble(std::vector<Tensor> columns, const BatchShape& shape) const;
  // Appends the columns to `data`, which is empty, and returns a serialized SampleResponse that has
  // only their layout.
  std::string Encode(const std::vector<Tensor>& columns, const BatchShape& shape, Rope& data) const;

 private:
  // What becomes of one field of the batch.
  struct Output {
    size_t row_bytes;
    // It is expanded here, and not by the client.
    bool is_expanded;
    bool is_stored;
    bool is_marked;
    // Its frames, if they are shared.
    const FrameGroup* group;
  };

  BatchPlan(std::shared_ptr<const ViewDefinition> view, Projection projection)
      : view_(std::move(view)), projection_(std::move(projection)) {}

  const ViewSchema& schema() const { return *view_->schema; }
  const Schema& sampled() const { return returns_ ? returns_->sampled : schema().sampled; }
  bool TakesPadValue(size_t field) const;
  Tensor Mark(size_t field, Tensor column, const std::vector<Slice>& slices, int64_t width) const;
  bool IsMark(size_t field) const;
  void ApplyPadValue(const std::vector<Slice>& slices, const BatchShape& shape,
                     std::vector<Tensor>& columns) const;

  std::shared_ptr<const ViewDefinition> view_;
  Projection projection_;
  std::vector<size_t> stored_fields_;
  std::unique_ptr<const ReturnPlan> returns_;
  std::vector<bool> is_later_;
  CompressedLeaves compressed_;
  // All but those that are sent compressed.
  std::vector<Output> outputs_;
  std::vector<Key> keys_;
  std::vector<int> accepted_codecs_;
  bool is_filled_ = false;
  bool is_copied_ = false;
  bool spare_padding_ = false;
  bool accepts_ragged_ = false;
  // For each field that takes the pad value, that value in its dtype.
  TensorDict pad_values_;
  // Whether each leaf's size follows from the batch's shape.
  bool has_fixed_sizes_ = true;
  // Encode's last result, since most batches have the same as the one before.
  struct LastLayout {
    Mutex mutex;
    BatchShape shape ABSL_GUARDED_BY(mutex);
    std::string bytes ABSL_GUARDED_BY(mutex);
  };
  std::unique_ptr<LastLayout> last_layout_ = std::make_unique<LastLayout>();
};

}  // namespace replayring
