// The RPC that writes without a session.

#include <limits>
#include <memory>
#include <utility>

#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "common/wire/envelope.h"
#include "server/service/handlers.h"
#include "server/table/writing.h"

namespace replayring {
namespace {

// Stands for all callers of Insert that give no writer_id.
constexpr uint64_t kAnonymousWriter = std::numeric_limits<uint64_t>::max();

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
    const std::vector<Field>& fields = schema.declared.fields();
    std::vector<size_t> lacking;
    for (size_t i = schema.required.fields().size(); i < fields.size(); ++i) {
      if (records.Find(fields[i].key) == nullptr) lacking.push_back(i);
    }
    RR_RETURN_IF_ERROR(schema.CheckDefaultsFit(lacking, count));
    TensorDict whole = records;
    for (const size_t i : lacking)
      RR_RETURN_IF_ERROR(whole.Set(fields[i].key, schema.DefaultOf(i).Repeat(count)));
    RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns, schema.declared.Columns(whole, {count}));
    return Chunk::FromWriter(definition, std::move(columns), {{0, count}}, sequence, lacking);
  };
  if (const auto definition = table.definition(); definition->schema == nullptr) {
    RR_ASSIGN_OR_RETURN(const Schema proposed, Schema::Of(records, 1));
    RR_ASSIGN_OR_RETURN(const auto tried, Definition::Create(definition->saved, &proposed));
    RR_RETURN_IF_ERROR(make(tried).status());
    RR_RETURN_IF_ERROR(table.ProposeSchema(proposed).status());
  }
  return make(table.definition());
}

}  // namespace

absl::Status CheckWriterFields(const v1::InsertRequest& request) {
  if (request.writer_id() == 0 && (request.epoch() != 0 || request.sequence() != 0))
    return Error(Reason::kBadRequest, "epoch and sequence need a writer_id");
  return absl::OkStatus();
}

Attempt<Answer> Serve(const v1::InsertRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_RETURN(const std::optional<double> timeout, TimeoutOf(request));
  if (const auto schema = table->schema(); context.caller.MustMoveFor(
          schema != nullptr ? schema->WorkFor(context.data.size(), 0) : 16 * context.data.size())) {
    return Waiting::ForThread();
  }
  RR_RETURN_IF_ERROR(CheckWriterFields(request));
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

}  // namespace replayring
