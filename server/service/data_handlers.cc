// The unary RPCs that carry tensors.

#include <limits>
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
#include "server/table/updating.h"
#include "server/table/writing.h"

namespace replayring {
namespace {

// Stands for all callers of Insert that give no writer_id.
constexpr uint64_t kAnonymousWriter = std::numeric_limits<uint64_t>::max();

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

absl::StatusOr<Tensor> DecodeNamed(const char* name, const v1::Tensor& message, const Rope& data) {
  absl::StatusOr<Tensor> tensor = DecodeTensor(message, data);
  return tensor.ok() ? tensor : WithContext(tensor.status(), name);
}

absl::StatusOr<int64_t> CountRecords(const TensorDict& records) {
  const std::vector<std::pair<Key, Tensor>> leaves = records.Leaves();
  const Shape& shape = records.batch_size().empty() && !leaves.empty() ? leaves[0].second.shape()
                                                                       : records.batch_size();
  if (shape.empty()) return Error(Reason::kBadRequest, "records need a first dimension: time");
  if (shape[0] <= kMaxRecordsPerCall) return shape[0];
  return Error(Reason::kTooLarge, "the write has ", shape[0], " records; the limit is ",
               kMaxRecordsPerCall);
}

// Whatever is wrong with the records shows before they give the table its schema.
absl::StatusOr<Chunk> MakeChunk(Table& table, const TensorDict& records, uint64_t sequence) {
  RR_ASSIGN_OR_RETURN(const int64_t count, CountRecords(records));
  const auto make =
      [&](const std::shared_ptr<const Definition>& definition) -> absl::StatusOr<Chunk> {
    const TableSchema& schema = *definition->schema;
    TensorDict whole = records;
    for (size_t i = schema.required.fields().size(); i < schema.declared.fields().size(); ++i) {
      const Key& key = schema.declared.fields()[i].key;
      if (whole.Find(key) != nullptr) continue;
      RR_ASSIGN_OR_RETURN(Tensor column, RepeatDefault(schema.DefaultOf(i), count));
      RR_RETURN_IF_ERROR(whole.Set(key, std::move(column)));
    }
    RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns, schema.declared.Columns(whole, {count}));
    return Chunk::FromWriter(definition, std::move(columns), {{0, count}}, sequence);
  };
  if (const auto definition = table.definition(); definition->schema == nullptr) {
    RR_ASSIGN_OR_RETURN(const Schema proposed, Schema::Of(records, 1));
    RR_ASSIGN_OR_RETURN(const auto tried, Definition::Create(definition->saved, &proposed));
    RR_RETURN_IF_ERROR(make(tried).status());
    RR_RETURN_IF_ERROR(table.ProposeSchema(proposed).status());
  }
  return make(table.definition());
}

Reply EncodeOutcomes(Outcomes outcomes) {
  v1::UpdateResponse response;
  response.set_outcomes(std::move(outcomes));
  return Reply{Seal(response)};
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

Attempt<Answer> Serve(const v1::InsertRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_RETURN(const std::optional<double> timeout, TimeoutOf(request));
  if (const auto schema = table->schema(); context.caller.MustMoveFor(
          schema != nullptr ? schema->WorkFor(context.data.size(), 0) : 16 * context.data.size())) {
    return Waiting::ForThread();
  }
  if (request.writer_id() == 0 && (request.epoch() != 0 || request.sequence() != 0)) {
    return Error(Reason::kBadRequest, "epoch and sequence need a writer_id");
  }
  Claim claim{.streams = {request.stream()},
              .writer_id = request.writer_id() != 0 ? request.writer_id() : kAnonymousWriter,
              .epoch = request.epoch(),
              .admit_new_streams = [&daemon = context.daemon] {
                return daemon.membership.AdmitNewStreams({});
              }};
  RR_RETURN_IF_ERROR(CheckClaim(claim));
  RR_ASSIGN_OR_RETURN(const TensorDict records, DecodeTensorDict(request.records(), context.data));
  RR_ASSIGN_OR_RETURN(Chunk chunk, MakeChunk(*table, records, request.sequence()));
  auto attempt = [table, claim = std::move(claim), chunk = std::move(chunk),
                  ownership =
                      std::optional<Ownership>()](const Caller& caller) mutable -> Attempt<Reply> {
    if (!ownership) {
      RR_ASSIGN_OR_WAIT(ownership, OpenStreams(*table, claim, caller));
    }
    RR_ASSIGN_OR_WAIT(const uint64_t event, WriteChunk(*table, *ownership, chunk, caller));
    v1::InsertResponse response;
    response.set_epoch(ownership->epoch);
    return Reply{Seal(response), event};
  };
  return WaitingCall{std::move(attempt), std::bind_front(&Table::Unpark, table), timeout};
}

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

Attempt<Answer> Serve(const v1::ShareMemoryRequest& /*request*/, CallContext& context) {
  const SharedBuffers* buffers = context.daemon.shared_buffers;
  return buffers != nullptr ? Reply{Seal(buffers->invitation())} : Reply();
}

Attempt<Answer> Serve(const v1::OpenLocalChannelRequest& /*request*/, CallContext& context) {
  v1::OpenLocalChannelResponse invitation = context.daemon.local_tickets.Issue();
  if (const SharedBuffers* buffers = context.daemon.shared_buffers)
    *invitation.mutable_buffers() = buffers->invitation();
  return Reply{Seal(invitation)};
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

Attempt<Answer> Serve(const v1::UpdateRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_RETURN(Tensor handles, DecodeNamed("handles", request.handles(), context.data));
  UpdateRequest update{.handles = std::move(handles),
                       .version_key = DecodeKey(request.version_key()),
                       .require_newer = request.require_newer()};
  RR_ASSIGN_OR_RETURN(update.values, DecodeTensorDict(request.patch(), context.data));
  if (request.has_mask()) {
    RR_ASSIGN_OR_RETURN(update.mask, DecodeNamed("mask", request.mask(), context.data));
  }
  if (request.has_versions()) {
    RR_ASSIGN_OR_RETURN(update.versions, DecodeNamed("versions", request.versions(), context.data));
  }
  const std::shared_ptr<const TableSchema> schema = table->schema();
  if (schema == nullptr) {
    RR_ASSIGN_OR_RETURN(const std::vector<Handle> stale, ReadHandles(update.handles));
    return EncodeOutcomes(Outcomes(stale.size(), kSkipped));
  }
  const size_t work = Patch::WorkOf(*schema, update);
  if (context.caller.MustMoveFor(work)) return Waiting::ForThread();
  RR_ASSIGN_OR_RETURN(Patch patch, Patch::Create(schema, update));
  auto attempt = [table, work, patch = std::move(patch)](const Caller& caller) -> Attempt<Reply> {
    if (caller.MustMoveFor(work)) return Waiting::ForThread();
    RR_ASSIGN_OR_WAIT(Outcomes outcomes, ApplyPatch(*table, patch, caller));
    return EncodeOutcomes(std::move(outcomes));
  };
  return WaitingCall{std::move(attempt), std::bind_front(&Table::Unpark, table)};
}

Attempt<Answer> Serve(const v1::UpdatePrioritiesRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_RETURN(const Tensor handles,
                      DecodeNamed("handles", request.handles(), context.data));
  RR_ASSIGN_OR_RETURN(const Tensor priorities,
                      DecodeNamed("priorities", request.priorities(), context.data));
  v1::UpdatePrioritiesResponse response;
  RR_ASSIGN_OR_WAIT(*response.mutable_outcomes(),
                    UpdatePriorities(*table, request.view(), handles, priorities, context.caller));
  RR_ASSIGN_OR_RETURN(*response.mutable_offer(), table->Offer(request.view()));
  return Reply{Seal(response)};
}

Attempt<Answer> Serve(const v1::PublishRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const TensorDict parameters,
                      DecodeTensorDict(request.parameters(), context.data));
  RR_ASSIGN_OR_RETURN(const int64_t version,
                      context.daemon.parameters.Publish(request.name(), parameters));
  v1::PublishResponse response;
  response.set_version(version);
  return Reply{Seal(response)};
}

Attempt<Answer> Serve(const v1::FetchRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const std::optional<double> timeout, TimeoutOf(request));
  ParameterStore* store = &context.daemon.parameters;
  auto attempt = [store, request](const Caller& caller) -> Attempt<Reply> {
    const auto newer_than =
        request.has_newer_than() ? std::optional(request.newer_than()) : std::nullopt;
    RR_ASSIGN_OR_WAIT(const auto set, store->Fetch(request.name(), newer_than, caller));
    v1::FetchResponse response;
    *response.mutable_parameters() = set->layout;
    response.set_version(set->version);
    return Reply{Seal(response, set->data)};
  };
  return WaitingCall{std::move(attempt), std::bind_front(&ParameterStore::Unpark, store), timeout};
}

}  // namespace replayring
