// The RPCs that describe and remove things.

#include <optional>
#include <tuple>
#include <utility>

#include "common/wire/codec.h"
#include "common/wire/envelope.h"
#include "server/persistence/persistence.h"
#include "server/service/handlers.h"

namespace replayring {
namespace {

// A change that waits only for its turn, and whose reply is empty.
WaitingCall ChangeOf(const std::shared_ptr<Table>& table,
                     std::function<Attempt<uint64_t>(const Caller&)> change) {
  auto attempt = [change = std::move(change)](const Caller& caller) -> Attempt<Reply> {
    RR_ASSIGN_OR_WAIT(const uint64_t event, change(caller));
    return Reply{{}, event};
  };
  return {std::move(attempt), std::bind_front(&Table::Unpark, table)};
}

std::vector<std::shared_ptr<Table>> VisibleTables(const CallContext& context) {
  std::vector<std::shared_ptr<Table>> tables = context.daemon.catalog.List();
  std::erase_if(tables, [&](const auto& table) { return !context.grant.Covers(table->name()); });
  return tables;
}

}  // namespace

Attempt<Answer> Serve(const v1::DescribeTableRequest& request, CallContext& context) {
  if (request.list_streams() && context.caller.must_be_quick) return Waiting::ForThread();
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  if (request.has_expected()) {
    RR_RETURN_IF_ERROR(table->definition()->CheckSame(table->name(), request.expected()));
  }
  v1::DescribeTableResponse response;
  *response.mutable_info() = table->Describe();
  if (request.list_streams()) {
    for (v1::StreamInfo& stream : table->ListStreams()) *response.add_streams() = std::move(stream);
  }
  return Reply{Seal(response)};
}

Attempt<Answer> Serve(const v1::ListTablesRequest& /*request*/, CallContext& context) {
  RR_RETURN_IF_ERROR(context.daemon.catalog.status());
  v1::ListTablesResponse response;
  for (const auto& table : VisibleTables(context)) response.add_tables(table->name());
  return Reply{Seal(response)};
}

Attempt<Answer> Serve(const v1::ClearTableRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  return ChangeOf(table, std::bind_front(&Table::Clear, table));
}

Attempt<Answer> Serve(const v1::DropTableRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.FindToDrop(request.table()));
  return ChangeOf(table, std::bind_front(&Catalog::Drop, &context.daemon.catalog, table));
}

Attempt<Answer> Serve(const v1::DropStreamRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  return ChangeOf(table, std::bind_front(&Table::DropStream, table, request.stream()));
}

Attempt<Answer> Serve(const v1::EndStreamsRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_RETURN(const uint64_t event, table->EndStreams());
  return Reply{{}, event};
}

Attempt<Answer> Serve(const v1::ProposeSchemaRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_RETURN(const Schema proposed, DecodeSchema(request.schema()));
  RR_ASSIGN_OR_RETURN(const auto schema, table->ProposeSchema(proposed));
  v1::ProposeSchemaResponse response;
  // A writer that knows nothing of defaults may then write the keys that have them.
  *response.mutable_schema() = EncodeSchema(
      schema->defaults.empty() || !schema->CheckFits(proposed).ok() ? schema->required : proposed);
  return Reply{Seal(response), table->defined()};
}

Attempt<Answer> Serve(const v1::StatsRequest& request, CallContext& context) {
  RR_RETURN_IF_ERROR(context.daemon.catalog.status());
  v1::StatsResponse response;
  if (request.table().empty()) {
    for (const auto& table : VisibleTables(context)) *response.add_tables() = table->Stats();
  } else {
    RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
    *response.add_tables() = table->Stats();
  }
  const MemoryBudget& budget = context.daemon.environment.pool.budget();
  response.set_memory_used(static_cast<int64_t>(budget.used()));
  response.set_memory_limit(static_cast<int64_t>(budget.limit()));
  if (const Journal* journal = context.daemon.environment.journal) {
    response.set_durability_lag_seconds(journal->LagSeconds());
  }
  return Reply{Seal(response)};
}

Attempt<Answer> Serve(const v1::CheckpointRequest& request, CallContext& context) {
  RR_RETURN_IF_ERROR(context.daemon.catalog.status());
  RR_ASSIGN_OR_RETURN(const std::optional<double> timeout, TimeoutOf(request));
  Persistence* persistence = context.daemon.persistence;
  if (persistence == nullptr) {
    return Error(Reason::kBadRequest, "the daemon is memory only: a checkpoint needs --data-dir");
  }
  auto attempt = [persistence, ticket = persistence->RequestCheckpoint()](
                     const Caller& caller) -> Attempt<Reply> {
    RR_ASSIGN_OR_WAIT(std::ignore, persistence->AwaitCheckpoint(ticket, caller));
    return Reply();
  };
  return WaitingCall{std::move(attempt), std::bind_front(&Persistence::Unpark, persistence),
                     timeout};
}

}  // namespace replayring
