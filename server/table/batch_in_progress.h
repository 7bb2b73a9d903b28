#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/batch/batch.h"
#include "server/records/record_reader.h"
#include "server/runtime/step_lock.h"
#include "server/table/table.h"
#include "server/table/table_state.h"

namespace replayring {

// One batch, from its first slice until it is built.
class BatchInProgress {
 public:
  // The view has just admitted the request. It must outlive Build, and the table Fill.
  BatchInProgress(const SampleRequest& request, std::shared_ptr<const BatchPlan> plan,
                  TableState& table, View& view, std::span<char> lent);

  // Chooses the slices and pins their records, and lets others in after each step. Returns false if
  // the view ran out of slices meanwhile. Then, and after an error, nothing has been consumed.
  absl::StatusOr<bool> Fill(Table::Lock& lock, int64_t slices_per_step);
  // It needs no lock.
  absl::StatusOr<Batch> Build() &&;

 private:
  int64_t missing() const { return wanted_ - choice_.size(); }
  bool has_only_windows() const { return choice_.fresh == choice_.size(); }
  BatchShape shape() const { return plan_->ShapeOf(choice_.size(), records_, longest_); }

  absl::StatusOr<bool> ChooseAll(StepLock& lock, int64_t slices_per_step);
  absl::Status Add(int64_t count);
  void List(const Slice& slice);
  void LetOthersIn(StepLock& lock) const;
  bool CanFinish() const;
  size_t PaddedTextBytes() const;
  absl::Status ReserveMemory(const BatchShape& shape);
  void DescribeInLists(Batch& batch) const;
  void DescribeInTensors(Batch& batch) const;

  const SampleRequest& request_;
  std::shared_ptr<const BatchPlan> plan_;
  TableState& table_;
  View& view_;
  // Fewer than the request's where at_least or the end of an epoch allows that.
  int64_t wanted_;
  RecordReader reader_;
  std::optional<Returns> returns_;
  Choice choice_;
  int64_t records_ = 0;
  int64_t longest_ = 0;
  // For padding: over the slices, the bytes of text in the last record, and those times the length.
  size_t last_text_bytes_ = 0;
  size_t last_text_bytes_by_length_ = 0;
  v1::Slices slices_;
  // The index in `slices_` of the stream in each slot.
  absl::flat_hash_map<size_t, int> listed_;
  // That index for each slice, and the last one's slot.
  std::vector<int> listed_streams_;
  size_t last_slot_ = 0;
  Metered reserved_;
  std::optional<v1::Offer> offer_;
};

}  // namespace replayring
