#include "server/table/sampling.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <utility>

#include "common/base/limits.h"
#include "server/records/record_reader.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

// Of choosing and listing a slice, as StepLock counts it.
constexpr size_t kCostOfChoosing = 3;
// A batch that costs no more is taken in one go, without a turn.
constexpr size_t kShortSampleCost = 4 * StepLock::kStepCost;

absl::Status CheckRequest(const v1::TableOptions& options, const SampleRequest& request) {
  RR_RETURN_IF_ERROR(CheckSlices(request.slices));
  if (!request.fresh && options.fallback() == v1::FALLBACK_NONE) {
    return Error(Reason::kBadRequest,
                 "fresh=False needs a fallback, but the table has fallback=\"none\"");
  }
  if (request.max_fresh.value_or(0) < 0) {
    return Error(Reason::kBadRequest, "max_fresh must not be negative");
  }
  const double beta = request.priority_beta.value_or(0);
  if (!std::isfinite(beta) || beta < 0) {
    return Error(Reason::kBadRequest, "beta must be finite and not negative, but is ", beta);
  }
  if (request.priority_beta && options.fallback() != v1::FALLBACK_PRIORITY) {
    return Error(Reason::kBadRequest, "beta needs a table with fallback=\"priority\"");
  }
  return absl::OkStatus();
}

// One batch, from its first slice until it is built.
class BatchInProgress {
 public:
  BatchInProgress(const SampleRequest& request, const BatchPlan& plan, TableState& table)
      : request_(request),
        plan_(plan),
        table_(table),
        reader_(table.store.schema(), plan.stored_fields(), request.slices,
                SliceLength(table.options), plan.padded()) {
    choice_.slices.reserve(request.slices);
    choice_.taken.reserve(std::min(request.slices, table.view.sampler().fresh().size()));
    slices_.mutable_streams()->Reserve(static_cast<int>(request.slices));
  }

  int64_t missing() const { return request_.slices - choice_.size(); }

  void LetOthersIn(StepLock& lock) const {
    const int64_t windows = request_.fresh ? missing() : 0;
    const int64_t paced = request_.fresh ? request_.slices : 0;
    table_.view.Promise(windows, paced);
    table_.view.waiting().WakeAdmitted();
    lock.Spend(StepLock::kStepCost);
    table_.view.Promise(-windows, -paced);
  }

  // Evictions between two steps may have left too little for the rest.
  bool CanFinish() const {
    const StreamingSliceSampler& sampler = table_.view.sampler();
    return sampler.has_fallback() ||
           (request_.fresh && has_only_windows() && sampler.fresh().size() >= missing());
  }

  absl::Status Add(int64_t count) {
    const int64_t first = choice_.size();
    const int64_t max_fresh = request_.fresh && has_only_windows()
                                  ? request_.max_fresh.value_or(request_.slices) - first
                                  : 0;
    table_.view.Choose(count, std::max<int64_t>(max_fresh, 0),
                       request_.priority_beta.value_or(table_.options.priority_beta()), choice_);
    const auto added = std::span(choice_.slices).subspan(first);
    reader_.Add(table_.store, added);
    for (const Slice& slice : added) List(slice);
    return records_ > 1 ? CheckBatchBytes("the reply", reader_.bytes()) : absl::OkStatus();
  }

  // It may be called again, once the size of the texts is known.
  absl::Status ReserveMemory() {
    reserved_ = {};
    RR_ASSIGN_OR_RETURN(reserved_, table_.store.budget().ReserveReply(plan_.copied_bytes() +
                                                                      reader_.copied_text_bytes()));
    return absl::OkStatus();
  }

  void PutBack() { table_.view.PutBack(choice_); }

  void Count() {
    if (request_.fresh) table_.view.CountServed(choice_, records_);
    if (request_.max_fresh) offer_ = table_.Offer();
  }

  // It needs no lock.
  absl::StatusOr<Batch> Build() && {
    for (const Slice& slice : choice_.slices) {
      slices_.add_starts(slice.records.start);
      slices_.add_lengths(slice.records.size());
    }
    slices_.mutable_weights()->Add(choice_.weights.begin(), choice_.weights.end());
    slices_.set_fresh_count(choice_.fresh);
    RR_ASSIGN_OR_RETURN(TensorDict records,
                        plan_.Build(std::move(reader_).Finish(), choice_.slices));
    return Batch{std::move(records), std::move(slices_), std::move(reserved_), std::move(offer_),
                 plan_.compressed()};
  }

 private:
  bool has_only_windows() const { return choice_.fresh == choice_.size(); }

  void List(const Slice& slice) {
    const auto [entry, is_new] = listed_.emplace(slice.slot, slices_.stream_ids_size());
    if (is_new) {
      const Stream& stream = table_.store.streams().AtSlot(slice.slot);
      slices_.add_stream_names(stream.name);
      slices_.add_stream_ids(table_.store.streams().IdOf(stream));
    }
    slices_.add_streams(entry->second);
    records_ += slice.records.size();
  }

  const SampleRequest& request_;
  const BatchPlan& plan_;
  TableState& table_;
  RecordReader reader_;
  Choice choice_;
  int64_t records_ = 0;
  v1::Slices slices_;
  // The index in `slices_` of the stream in each slot.
  absl::flat_hash_map<size_t, int> listed_;
  Metered reserved_;
  std::optional<v1::Offer> offer_;
};

// Returns false if the table ran out of slices between two steps.
absl::StatusOr<bool> Fill(BatchInProgress& batch, Table::Lock& lock, int64_t slices_per_step) {
  RR_RETURN_IF_ERROR(batch.ReserveMemory());
  while (true) {
    RR_RETURN_IF_ERROR(batch.Add(std::min(batch.missing(), slices_per_step)));
    if (batch.missing() == 0) break;
    batch.LetOthersIn(lock);
    if (!batch.CanFinish()) return false;
  }
  if (lock->store.schema()->stored.has_text()) RR_RETURN_IF_ERROR(batch.ReserveMemory());
  return true;
}

}  // namespace

Attempt<Batch> SampleBatch(Table& table, const SampleRequest& request, const Caller& caller) {
  RR_RETURN_IF_ERROR(CheckRequest(table.options(), request));
  std::shared_ptr<const TableSchema> schema = table.schema();
  if (schema == nullptr) {
    const Table::Lock lock(table);
    RR_RETURN_IF_ERROR(lock.retired());
    schema = lock->store.schema();
    // Without a schema there are no records.
    if (schema == nullptr)
      return lock->view.AdmitSample(request.slices, request.fresh, /*takes=*/true, caller)
          .unfinished();
  }
  RR_ASSIGN_OR_RETURN(const BatchPlan plan, BatchPlan::Create(schema, table.options(), request));
  const size_t cost =
      kCostOfChoosing + RecordReader::CostOfSlice(schema->stored, plan.stored_fields(),
                                                  SliceLength(table.options()), plan.padded());
  const bool has_steps = request.slices * cost > kShortSampleCost;
  if ((has_steps && caller.must_be_quick) || caller.MustMoveFor(plan.work()))
    return Waiting::ForThread();
  const int64_t per_step =
      has_steps ? static_cast<int64_t>(1 + StepLock::kStepCost / cost) : request.slices;

  std::optional<BatchInProgress> batch;
  for (bool is_full = false; !is_full;) {
    batch.reset();
    Table::Lock lock(table);
    Turns::Turn turn;
    if (has_steps) {
      RR_ASSIGN_OR_WAIT(turn, lock.TakeTurn(Turns::Kind::kShared, caller));
    }
    RR_RETURN_IF_ERROR(lock.retired());
    RR_ASSIGN_OR_WAIT(
        std::ignore, lock->view.AdmitSample(request.slices, request.fresh, /*takes=*/true, caller));
    const absl::StatusOr<bool> filled = Fill(batch.emplace(request, plan, *lock), lock, per_step);
    is_full = filled.value_or(false);
    is_full ? batch->Count() : batch->PutBack();
    lock->view.waiting().WakeAdmitted();
    RR_RETURN_IF_ERROR(filled.status());
  }
  RR_ASSIGN_OR_RETURN(Batch built, std::move(*batch).Build());
  return built;
}

Attempt<Done> AwaitSample(Table& table, const SampleRequest& request, const Caller& caller) {
  RR_RETURN_IF_ERROR(CheckRequest(table.options(), request));
  const Table::Lock lock(table);
  RR_RETURN_IF_ERROR(lock.retired());
  return lock->view.AdmitSample(request.slices, request.fresh, /*takes=*/false, caller);
}

}  // namespace replayring
