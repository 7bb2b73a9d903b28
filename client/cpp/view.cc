#include "client/cpp/view.h"

#include <algorithm>
#include <utility>

#include "client/cpp/agreement.h"
#include "client/cpp/encoded_update.h"
#include "client/cpp/listing.h"
#include "client/cpp/n_step.h"
#include "client/cpp/receipt.h"
#include "client/cpp/session.h"
#include "client/cpp/table_info.h"
#include "common/wire/codec.h"

namespace replayring::client {
namespace {

// The daemon would pass over an option that is set but not named.
absl::Status CheckNamed(const v1::TableOptions& options, const std::vector<std::string>& changed) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  v1::TableOptions::GetReflection()->ListFields(options, &fields);
  for (const google::protobuf::FieldDescriptor* field : fields) {
    if (std::ranges::find(changed, field->name()) != changed.end()) continue;
    return Error(Reason::kBadOptions, "the option ", field->name(),
                 " is set, but not named among those that change");
  }
  return absl::OkStatus();
}

}  // namespace

View::View(std::shared_ptr<Session> session, v1::TableInfo info, std::string view)
    : session_(std::move(session)),
      info_(std::make_shared<v1::TableInfo>(std::move(info))),
      view_(std::move(view)) {}

const v1::TableOptions& View::options() const { return *FindOptions(*info_, view_); }

absl::Status View::Adopt(v1::TableInfo info) {
  if (FindOptions(info, view_) == nullptr) return NoSuchView(table_name(), view_);
  info_ = std::make_shared<v1::TableInfo>(std::move(info));
  return absl::OkStatus();
}

absl::Status View::Alter(const v1::TableOptions& options, const std::vector<std::string>& changed,
                         const AlterOptions& how) {
  RR_RETURN_IF_ERROR(CheckNamed(options, changed));
  auto request = NewRequest<v1::AlterRequest>();
  *request.mutable_options() = options;
  request.mutable_changed()->Add(changed.begin(), changed.end());
  request.set_evict(how.evict);
  absl::StatusOr<v1::TableInfo> info =
      AlterTable(session_->shards(), request, session_->DeadlineOf(how.timeout));
  session_->ExpireOffers(table_name());
  RR_RETURN_IF_ERROR(info.status());
  RR_RETURN_IF_ERROR(Adopt(*std::move(info)));
  if (std::ranges::find(changed, "seed") != changed.end())
    session_->GathererOf(table_name(), view_, this->options())->Reseed(this->options());
  return absl::OkStatus();
}

absl::Status View::Refresh() {
  RR_ASSIGN_OR_RETURN(v1::TableInfo info,
                      DescribeTable(session_->shards(), table_name(), session_->DeadlineOf({})));
  return Adopt(std::move(info));
}

v1::SampleRequest View::SampleRequestOf(int64_t slices, const SampleOptions& options) const {
  auto request = NewRequest<v1::SampleRequest>();
  request.set_slices(slices);
  request.set_fresh(options.fresh);
  for (const Key& key : options.keys) *request.add_keys() = EncodeKey(key);
  if (const auto& pad = options.pad_value;
      pad && pad->kind() <= DTypeKind::kInteger && pad->Fits(DType::kInt64)) {
    request.set_pad_int(static_cast<int64_t>(pad->real()));
  } else if (pad) {
    request.set_pad_float(static_cast<double>(pad->real()));
  }
  if (options.beta) request.set_priority_beta(*options.beta);
  if (options.at_least) request.set_at_least(*options.at_least);
  if (options.n_step) {
    v1::NStep& n_step = *request.mutable_n_step();
    n_step.set_n(options.n_step->n);
    n_step.set_gamma(options.n_step->gamma);
    *n_step.mutable_reward_key() = EncodeKey(options.n_step->reward_key);
  }
  if (options.min_version) request.set_min_version(*options.min_version);
  request.set_accepts_ragged(true);
  request.set_accepts_lease(true);
  request.add_accepted_codecs(v1::CODEC_LZ4);
  request.add_accepted_codecs(v1::CODEC_ZSTD);
  return request;
}

absl::StatusOr<Batch> View::Draw(const v1::SampleRequest& request, bool contiguous,
                                 absl::Time deadline, Canceller* canceller) const {
  const CallOptions call{deadline, v1::SampleRequest::kTimeoutSecondsFieldNumber, canceller};
  RR_ASSIGN_OR_RETURN(std::optional<Batch> batch,
                      session_->SampleOnly(Seal(request), call, contiguous));
  if (!batch) {
    RecycledBuffers* buffers = contiguous ? &session_->buffers() : nullptr;
    RR_ASSIGN_OR_RETURN(
        batch, session_->GathererOf(table_name(), view_, options())
                   ->Sample(session_->shards(), session_->leases(), request, call, buffers));
  }
  const absl::Status status = CheckSteps(request, *batch);
  if (!batch->receipt.empty()) {
    const ViewName own{table_name(), view_};
    if (status.ok()) {
      session_->leases().Hold(own, batch->receipt, batch->lease);
    } else {
      session_->leases().Discard(own, batch->receipt, /*unseen=*/true);
    }
  }
  RR_RETURN_IF_ERROR(status);
  return *std::move(batch);
}

absl::Status View::CheckSteps(const v1::SampleRequest& request, const Batch& batch) const {
  RR_RETURN_IF_ERROR(CheckNStep(request, batch));
  if (MayGetStoredSteps(request) && !batch.slices.empty() && !*stores_no_steps_) {
    RR_ASSIGN_OR_RETURN(const v1::TableInfo info,
                        DescribeTable(session_->shards(), table_name(), session_->DeadlineOf({})));
    RR_RETURN_IF_ERROR(CheckStepsAreNotStored(info));
    *stores_no_steps_ = true;
  }
  return absl::OkStatus();
}

absl::StatusOr<Batch> View::Sample(int64_t slices, const SampleOptions& options) const {
  return Draw(SampleRequestOf(slices, options), options.contiguous,
              session_->DeadlineOf(options.timeout));
}

std::unique_ptr<Prefetcher> View::Batches(int64_t slices, size_t prefetch,
                                          const SampleOptions& options) const {
  auto fetch = [view = *this, request = SampleRequestOf(slices, options),
                contiguous = options.contiguous](absl::Time deadline, Canceller* canceller) {
    return view.Draw(request, contiguous, deadline, canceller);
  };
  // Requests that overlap may be served in any order. A seed promises one, and so do epochs.
  const bool is_ordered =
      this->options().has_seed() || this->options().fallback() == v1::FALLBACK_EPOCH;
  auto may_pipeline = [session = session_, is_ordered] { return !is_ordered && session->IsFar(); };
  auto release = [session = session_,
                  own = ViewName{table_name(), view_}](const std::string& receipt) {
    session->leases().Discard(own, receipt, /*unseen=*/false);
  };
  return std::make_unique<Prefetcher>(std::move(fetch), std::move(may_pipeline), prefetch,
                                      options.timeout.value_or(session_->timeout()),
                                      std::move(release));
}

absl::StatusOr<bool> View::CanSample(int64_t slices, bool fresh) const {
  auto request = NewRequest<v1::CanSampleRequest>();
  request.set_slices(slices);
  request.set_fresh(fresh);
  const absl::Time deadline = session_->DeadlineOf({});
  RR_ASSIGN_OR_RETURN(const std::optional<Rope> reply,
                      session_->shards().CallOnly("CanSample", Seal(request), {deadline}));
  if (v1::CanSampleResponse response; reply) {
    RR_RETURN_IF_ERROR(ParseReply(*reply, response).status());
    return response.can_sample();
  }
  return session_->GathererOf(table_name(), view_, options())
      ->CanSample(session_->shards(), session_->leases(), SampleRequestOf(slices, {.fresh = fresh}),
                  deadline);
}

absl::StatusOr<EpochReader> View::Epoch(int64_t slices, std::optional<uint64_t> number,
                                        const SampleOptions& options) const {
  if (number == 0) return Error(Reason::kBadRequest, "epochs are counted from 1");
  View view = *this;
  if (view.options().fallback() != v1::FALLBACK_EPOCH) RR_RETURN_IF_ERROR(view.Refresh());
  if (view.options().fallback() != v1::FALLBACK_EPOCH) {
    return Error(Reason::kBadRequest, "view ", Quote(view_), " of table ", Quote(table_name()),
                 " has no epochs: its fallback is not \"epoch\"");
  }
  auto fetch = [view = std::move(view), slices, options](std::optional<uint64_t> epoch,
                                                         Timeout timeout) {
    v1::SampleRequest request = view.SampleRequestOf(slices, options);
    if (epoch) request.set_epoch(*epoch);
    return view.Draw(request, options.contiguous,
                     view.session_->DeadlineOf(timeout ? timeout : options.timeout));
  };
  return EpochReader(std::move(fetch), number);
}

absl::StatusOr<std::vector<Episode>> View::ListEpisodes(const Key& total) const {
  auto request = NewRequest<v1::ListEpisodesRequest>();
  if (!total.empty()) *request.mutable_total() = EncodeKey(total);
  return FetchEpisodes(*session_, request, /*timeout=*/{});
}

absl::StatusOr<bool> View::Ack(const std::string& receipt, Timeout timeout) const {
  // Receipts may be joined, and joining none gives an empty one.
  if (receipt.empty()) return true;
  return Ack(Batch{.receipt = receipt}, TensorDict(), timeout);
}

absl::StatusOr<bool> View::Ack(const Batch& batch, const TensorDict& patch, Timeout timeout) const {
  if (batch.receipt.empty())
    return Error(Reason::kBadRequest, "there is nothing to ack: the batch's view has no lease");
  auto request = NewRequest<v1::AcknowledgeRequest>();
  request.set_receipt(batch.receipt);
  RR_ASSIGN_OR_RETURN(const Rope data, EncodeAckPatch(batch, patch, request));
  const absl::Time deadline = session_->DeadlineOf(timeout);
  RR_RETURN_IF_ERROR(session_->updates().Flush(deadline));
  return SendAcknowledge(*session_, std::move(request), data, deadline);
}

absl::Status View::Release(const std::string& receipt, Timeout timeout) const {
  auto request = NewRequest<v1::ReleaseRequest>();
  request.set_receipt(receipt);
  return SendRelease(*session_, std::move(request), session_->DeadlineOf(timeout));
}

absl::StatusOr<Outcomes> View::SendUpdate(const absl::StatusOr<EncodedUpdate>& update,
                                          Timeout timeout) const {
  RR_RETURN_IF_ERROR(update.status());
  RR_RETURN_IF_ERROR(FlushUpdates(timeout));
  return update->Send(*session_, timeout);
}

absl::StatusOr<View::FutureOutcomes> View::QueueUpdate(absl::StatusOr<EncodedUpdate> update,
                                                       Timeout timeout) const {
  RR_RETURN_IF_ERROR(update.status());
  update->OwnBytes();
  const size_t bytes = update->size();
  // The queue is part of the session, and is emptied before the session goes.
  auto send = [session = session_.get(), update = *std::move(update), timeout] {
    return update.Send(*session, timeout);
  };
  return session_->updates().Submit(std::move(send), bytes, session_->DeadlineOf(timeout));
}

absl::StatusOr<Outcomes> View::UpdatePriorities(const Tensor& handles, const Tensor& priorities,
                                                Timeout timeout) const {
  return SendUpdate(EncodedUpdate::OfPriorities(table_name(), view_, handles, priorities), timeout);
}

absl::StatusOr<View::FutureOutcomes> View::UpdatePrioritiesAsync(const Tensor& handles,
                                                                 const Tensor& priorities,
                                                                 Timeout timeout) const {
  return QueueUpdate(EncodedUpdate::OfPriorities(table_name(), view_, handles, priorities),
                     timeout);
}

absl::Status View::FlushUpdates(Timeout timeout) const {
  return session_->updates().Flush(session_->DeadlineOf(timeout));
}

}  // namespace replayring::client
