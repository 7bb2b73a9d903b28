#include "server/table/batch_in_progress.h"

#include <algorithm>
#include <span>
#include <utility>

#include "common/base/limits.h"
#include "server/table/leasing.h"

namespace replayring {
namespace {

// Begins the epoch that the batch is to be from, if there are epochs.
int64_t CountWanted(const SampleRequest& request, View& view) {
  const StreamingSliceSampler& sampler = view.sampler();
  const int64_t queued = request.fresh ? view.waiting().unpromised() : 0;
  const Epoch* epoch = sampler.epoch();
  if (epoch == nullptr)
    return sampler.has_fallback() ? request.slices : std::min(request.slices, queued);
  view.EnterEpoch(request.epoch);
  if (request.epoch && epoch->IsOver(*request.epoch)) return 0;
  return std::min(
      request.slices,
      std::clamp<int64_t>(queued, 0, request.max_fresh.value_or(kMaxSlices)) + epoch->left());
}

}  // namespace

BatchInProgress::BatchInProgress(const SampleRequest& request,
                                 std::shared_ptr<const BatchPlan> plan, TableState& table,
                                 View& view, std::span<char> lent)
    : request_(request),
      plan_(std::move(plan)),
      table_(table),
      view_(view),
      wanted_(CountWanted(request, view)),
      reader_(plan_->table_schema(), plan_->stored_fields(), wanted_,
              std::min(view.sampler().longest(), kMaxRecordsPerCall),
              plan_->PlacesIn(lent, wanted_)) {
  if (plan_->returns() != nullptr) returns_.emplace(*plan_->returns(), wanted_);
  choice_.slices.reserve(wanted_);
  choice_.taken.reserve(std::min(wanted_, view.sampler().fresh().size()));
  listed_streams_.reserve(wanted_);
  if (const Epoch* epoch = view.sampler().epoch())
    choice_.epoch = request.epoch.value_or(epoch->number());
}

void BatchInProgress::LetOthersIn(StepLock& lock) const {
  const int64_t windows = request_.fresh ? missing() : 0;
  const int64_t paced = request_.fresh ? wanted_ : 0;
  view_.Promise(windows, paced);
  table_.views.WakeAdmitted(view_);
  lock.Spend(StepLock::kStepCost);
  view_.Promise(-windows, -paced);
}

// Evictions between two steps may have left too little for the rest.
bool BatchInProgress::CanFinish() const {
  const StreamingSliceSampler& sampler = view_.sampler();
  return sampler.has_fallback() ||
         (request_.fresh && has_only_windows() && sampler.fresh().size() >= missing());
}

void BatchInProgress::List(const Slice& slice) {
  const Stream& stream = table_.store.streams().AtSlot(slice.slot);
  if (listed_streams_.empty() || slice.slot != last_slot_) {
    const auto [entry, is_new] =
        listed_.try_emplace(last_slot_ = slice.slot, slices_.stream_ids_size());
    if (is_new) {
      slices_.add_stream_names(stream.name);
      slices_.add_stream_ids(table_.store.streams().IdOf(stream));
    }
    listed_streams_.push_back(entry->second);
  } else {
    listed_streams_.push_back(listed_streams_.back());
  }
  records_ += slice.records.size();
  longest_ = std::max(longest_, slice.records.size());
  if (!plan_->padded()) return;
  for (const size_t field : plan_->stored_fields()) {
    const size_t bytes =
        stream.ring.column(field).TextBytes({slice.records.stop - 1, slice.records.stop});
    last_text_bytes_ += bytes;
    last_text_bytes_by_length_ += bytes * slice.records.size();
  }
}

size_t BatchInProgress::PaddedTextBytes() const {
  return last_text_bytes_ * shape().width - last_text_bytes_by_length_;
}

absl::Status BatchInProgress::Add(int64_t count) {
  const int64_t first = choice_.size();
  const int64_t max_fresh =
      request_.fresh && has_only_windows() ? request_.max_fresh.value_or(wanted_) - first : 0;
  view_.Choose(count, std::max<int64_t>(max_fresh, 0),
               request_.priority_beta.value_or(view_.options().priority_beta()), choice_);
  const auto added = std::span(choice_.slices).subspan(first);
  reader_.Add(table_.store, added,
              returns_ ? returns_->Add(table_.store, added) : std::vector<Slice>(),
              plan_->is_later());
  for (const Slice& slice : added) List(slice);
  if (view_.options().episodes()) RR_RETURN_IF_ERROR(plan_->CheckSize(shape()));
  // Others have taken the rest of the epoch.
  if (std::ssize(added) < count) wanted_ = choice_.size();
  return shape().rows > 1 ? CheckBatchBytes("the reply", reader_.bytes() + PaddedTextBytes())
                          : absl::OkStatus();
}

absl::Status BatchInProgress::ReserveMemory(const BatchShape& shape) {
  reserved_ = {};
  RR_ASSIGN_OR_RETURN(reserved_, table_.store.budget().ReserveReply(plan_->CostOf(shape).memory +
                                                                    reader_.copied_text_bytes() +
                                                                    PaddedTextBytes()));
  return absl::OkStatus();
}

absl::StatusOr<bool> BatchInProgress::ChooseAll(StepLock& lock, int64_t slices_per_step) {
  // The size of episodes and of texts is known only afterwards.
  const int64_t length = SliceLength(view_.options());
  RR_RETURN_IF_ERROR(ReserveMemory(plan_->ShapeOf(wanted_, wanted_ * length, length)));
  while (missing() > 0) {
    RR_RETURN_IF_ERROR(Add(std::min(missing(), slices_per_step)));
    if (missing() == 0) break;
    LetOthersIn(lock);
    if (!CanFinish()) return false;
  }
  if (view_.options().episodes() || plan_->table_schema()->stored.has_text()) {
    RR_RETURN_IF_ERROR(ReserveMemory(shape()));
  }
  return true;
}

absl::StatusOr<bool> BatchInProgress::Fill(Table::Lock& lock, int64_t slices_per_step) {
  absl::StatusOr<bool> is_full = ChooseAll(lock, slices_per_step);
  if (!is_full.value_or(false)) {
    view_.PutBack(choice_);
    return is_full;
  }
  if (request_.fresh) view_.CountServed(choice_, records_);
  if (view_.queue() != nullptr) Deliver(lock, view_, choice_.slices, slices_);
  if (request_.max_fresh) offer_ = table_.Offer(view_);
  if (const Epoch* epoch = view_.sampler().epoch()) {
    slices_.set_epoch(choice_.epoch);
    slices_.set_ends_epoch(epoch->IsOver(choice_.epoch));
  }
  return true;
}

void BatchInProgress::DescribeInLists(Batch& batch) const {
  batch.slices.mutable_streams()->Add(listed_streams_.begin(), listed_streams_.end());
  auto& starts = *batch.slices.mutable_starts();
  auto& lengths = *batch.slices.mutable_lengths();
  starts.Reserve(static_cast<int>(choice_.size()));
  lengths.Reserve(static_cast<int>(choice_.size()));
  for (const Slice& slice : choice_.slices) {
    starts.AddAlreadyReserved(slice.records.start);
    lengths.AddAlreadyReserved(slice.records.size());
  }
  batch.slices.mutable_weights()->Add(choice_.weights.begin(), choice_.weights.end());
}

void BatchInProgress::DescribeInTensors(Batch& batch) const {
  const int64_t count = choice_.size();
  std::vector<int64_t> numbers(2 * count);
  for (int64_t i = 0; i < count; ++i) {
    numbers[2 * i] = static_cast<int64_t>(batch.slices.stream_ids(listed_streams_[i]));
    numbers[2 * i + 1] = choice_.slices[i].records.start;
  }
  batch.firsts = Tensor::Of<int64_t>(numbers, {count, 2});
  if (!choice_.weights.empty()) batch.weights = Tensor::Of<float>(choice_.weights, {count});
  if (plan_->are_all_full()) return;
  numbers.resize(count);
  std::ranges::transform(choice_.slices, numbers.begin(),
                         [](const Slice& slice) { return slice.records.size(); });
  batch.lengths = Tensor::Of<int64_t>(numbers, {count});
}

absl::StatusOr<Batch> BatchInProgress::Build() && {
  slices_.set_fresh_count(choice_.fresh);
  slices_.set_spare_padding(plan_->has_spare_padding());
  std::map<Key, Tensor> computed;
  if (returns_) {
    RR_ASSIGN_OR_RETURN(computed, std::move(*returns_).Finish());
  }
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> stored, std::move(reader_).Finish());
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns,
                      plan_->Build(std::move(stored), computed, choice_.slices, shape()));
  Batch batch{plan_,
              std::move(slices_),
              shape(),
              std::move(columns),
              std::move(reserved_),
              std::move(offer_)};
  request_.packed_slices ? DescribeInTensors(batch) : DescribeInLists(batch);
  return batch;
}

}  // namespace replayring
