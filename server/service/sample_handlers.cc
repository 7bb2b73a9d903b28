// The RPCs that return records, or tell of them.

#include <memory>
#include <utility>

#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "common/wire/envelope.h"
#include "server/service/handlers.h"
#include "server/service/shared_buffers.h"
#include "server/table/episodes.h"
#include "server/table/reading.h"
#include "server/table/sampling.h"

namespace replayring {
namespace {

absl::StatusOr<std::vector<Key>> DecodeKeys(
    const google::protobuf::RepeatedPtrField<v1::Key>& messages) {
  if (std::cmp_greater(messages.size(), kMaxLeaves)) {
    return Error(Reason::kTooLarge, "there are ", messages.size(), " keys; the limit is ",
                 kMaxLeaves);
  }
  std::vector<Key> keys;
  for (const v1::Key& message : messages) keys.push_back(DecodeKey(message));
  return keys;
}

NStep DecodeNStep(const v1::NStep& message) {
  NStep request{.n = message.n()};
  if (message.has_gamma()) request.gamma = message.gamma();
  if (message.has_reward_key()) request.reward_key = DecodeKey(message.reward_key());
  return request;
}

Reply EncodeBatch(Batch batch, const SharedBuffers::Loan& loan) {
  v1::SampleResponse response;
  Rope data;
  std::string layout;
  if (batch.plan != nullptr) {
    layout = batch.plan->Encode(batch.columns, batch.shape, data);
  } else {
    EncodeTensorDict(batch.Records(), *response.mutable_batch(), data);
  }
  *response.mutable_slices() = std::move(batch.slices);
  if (batch.firsts) {
    v1::Slices::Packed& packed = *response.mutable_slices()->mutable_packed();
    EncodeTensor(*batch.firsts, *packed.mutable_firsts(), data);
    if (batch.lengths) EncodeTensor(*batch.lengths, *packed.mutable_lengths(), data);
    if (batch.weights) EncodeTensor(*batch.weights, *packed.mutable_weights(), data);
  }
  if (batch.offer) *response.mutable_offer() = *std::move(batch.offer);
  if (loan.Fill(data)) {
    response.set_shared_size(data.size());
    return Reply{Seal(response, {}, std::move(layout))};
  }
  // Some columns may have been gathered into the buffer, which the rest did not fit into.
  if (!loan.memory().empty()) data = data.Owned();
  return Reply{Seal(response, data, std::move(layout)), 0, std::move(batch.reserved)};
}

}  // namespace

Attempt<Answer> Serve(const v1::SampleRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_RETURN(const std::optional<double> timeout, TimeoutOf(request));
  SampleRequest sample{.slices = request.slices(),
                       .fresh = !request.has_fresh() || request.fresh(),
                       .view = request.view(),
                       .spare_padding = request.spare_padding(),
                       .packed_slices = request.packed_slices(),
                       .accepts_ragged = request.accepts_ragged(),
                       .accepts_lease = request.accepts_lease()};
  if (request.has_min_version()) sample.min_version = request.min_version();
  if (request.has_at_least()) sample.at_least = request.at_least();
  if (request.has_epoch()) sample.epoch = request.epoch();
  if (request.has_n_step()) sample.n_step = DecodeNStep(request.n_step());
  RR_ASSIGN_OR_RETURN(sample.keys, DecodeKeys(request.keys()));
  if (request.has_pad_int()) sample.pad_value = request.pad_int();
  if (request.has_pad_float()) sample.pad_value = request.pad_float();
  if (request.has_priority_beta()) sample.priority_beta = request.priority_beta();
  if (request.has_max_fresh()) sample.max_fresh = request.max_fresh();
  sample.accepted_codecs.assign(request.accepted_codecs().begin(), request.accepted_codecs().end());
  sample.is_copied = request.shared_buffer() != 0;
  auto attempt = [table, buffers = context.daemon.shared_buffers, id = request.shared_buffer(),
                  serial = request.shared_serial(),
                  sample = std::move(sample)](const Caller& caller) mutable -> Attempt<Reply> {
    const auto loan =
        buffers != nullptr && id != 0 ? buffers->Take(id, serial) : SharedBuffers::Loan();
    sample.lent = loan.memory();
    RR_ASSIGN_OR_WAIT(Batch batch, SampleBatch(*table, sample, caller));
    return EncodeBatch(std::move(batch), loan);
  };
  return WaitingCall{std::move(attempt), std::bind_front(&Table::Unpark, table), timeout};
}

Attempt<Answer> Serve(const v1::CanSampleRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_RETURN(const std::optional<double> timeout, TimeoutOf(request));
  SampleRequest sample{.slices = request.slices(),
                       .fresh = !request.has_fresh() || request.fresh(),
                       .view = request.view()};
  if (request.has_epoch()) sample.epoch = request.epoch();
  auto attempt = [table, sample,
                  waits = timeout.has_value()](const Caller& caller) -> Attempt<Reply> {
    Attempt<Done> admitted = AwaitSample(*table, sample, caller);
    const Waiting* obstacle = admitted.waiting();
    const bool says_no =
        !waits && obstacle != nullptr && obstacle->kind == Waiting::Kind::kCondition;
    if (!admitted.is_done() && !says_no) return std::move(admitted).unfinished();
    v1::CanSampleResponse response;
    response.set_can_sample(!says_no);
    if (says_no) response.set_waiting_for(obstacle->what);
    RR_ASSIGN_OR_RETURN(*response.mutable_offer(), table->Offer(sample.view));
    return Reply{Seal(response)};
  };
  return WaitingCall{std::move(attempt), std::bind_front(&Table::Unpark, table), timeout};
}

Attempt<Answer> Serve(const v1::ReadRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  ReadRequest read{
      .stream = request.stream(),
      .priorities = request.priorities(),
      .accepted_codecs = {request.accepted_codecs().begin(), request.accepted_codecs().end()},
      .view = request.view(),
      .positions_only = request.positions_only(),
      .accepts_ragged = request.accepts_ragged()};
  if (request.has_start()) read.start = request.start();
  if (request.has_stop()) read.stop = request.stop();
  RR_ASSIGN_OR_RETURN(read.keys, DecodeKeys(request.keys()));
  auto attempt = [table, read = std::move(read)](const Caller& caller) -> Attempt<Reply> {
    RR_ASSIGN_OR_WAIT(const ReadResult result, ReadStream(*table, read, caller));
    v1::ReadResponse response;
    Rope data;
    EncodeTensorDict(result.records, *response.mutable_records(), data);
    NoteCompressed(result.compressed, *response.mutable_records());
    response.mutable_priorities()->Add(result.priorities.begin(), result.priorities.end());
    response.set_start(result.positions.start);
    response.set_stop(result.positions.stop);
    response.set_stream_id(result.stream_id);
    return Reply{Seal(response, data)};
  };
  return WaitingCall{std::move(attempt), std::bind_front(&Table::Unpark, table)};
}

Attempt<Answer> Serve(const v1::ListEpisodesRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_WAIT(const v1::ListEpisodesResponse response,
                    ListEpisodes(*table, request, context.caller));
  return Reply{Seal(response)};
}

}  // namespace replayring
