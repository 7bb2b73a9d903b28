// The RPCs that create, describe and remove things.

#include <optional>
#include <utility>

#include "server/rpc/handlers.h"
#include "tensor/codec.h"
#include "tensor/envelope.h"

namespace replayring {
namespace {

absl::StatusOr<Answer> EmptyReply(const absl::Status& status) {
  RR_RETURN_IF_ERROR(status);
  return Rope();
}

}  // namespace

absl::StatusOr<Answer> Serve(const v1::CreateTableRequest& request, CallContext& context) {
  std::optional<Schema> schema;
  if (request.has_schema()) {
    RR_ASSIGN_OR_RETURN(schema, DecodeSchema(request.schema()));
  }
  RR_ASSIGN_OR_RETURN(const auto table,
                      context.daemon.catalog.Create(request.table(), request.options(), schema));
  v1::CreateTableResponse response;
  *response.mutable_info() = table->Describe();
  return Seal(response);
}

absl::StatusOr<Answer> Serve(const v1::DescribeTableRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  v1::DescribeTableResponse response;
  *response.mutable_info() = table->Describe();
  if (request.list_streams()) {
    for (v1::StreamInfo& stream : table->ListStreams()) *response.add_streams() = std::move(stream);
  }
  return Seal(response);
}

absl::StatusOr<Answer> Serve(const v1::ListTablesRequest& /*request*/, CallContext& context) {
  v1::ListTablesResponse response;
  for (const auto& table : context.daemon.catalog.List()) response.add_tables(table->name());
  return Seal(response);
}

absl::StatusOr<Answer> Serve(const v1::ClearTableRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  return EmptyReply(table->Clear(context.wakeups));
}

absl::StatusOr<Answer> Serve(const v1::DropTableRequest& request, CallContext& context) {
  return EmptyReply(context.daemon.catalog.Drop(request.table(), context.wakeups));
}

absl::StatusOr<Answer> Serve(const v1::DropStreamRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  return EmptyReply(table->DropStream(request.stream(), context.wakeups));
}

absl::StatusOr<Answer> Serve(const v1::EndStreamsRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  return EmptyReply(table->EndStreams());
}

absl::StatusOr<Answer> Serve(const v1::ProposeSchemaRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_RETURN(const Schema proposed, DecodeSchema(request.schema()));
  RR_ASSIGN_OR_RETURN(const auto schema, table->ProposeSchema(proposed));
  v1::ProposeSchemaResponse response;
  *response.mutable_schema() = EncodeSchema(schema->stored);
  return Seal(response);
}

absl::StatusOr<Answer> Serve(const v1::StatsRequest& request, CallContext& context) {
  v1::StatsResponse response;
  if (request.table().empty()) {
    for (const auto& table : context.daemon.catalog.List()) *response.add_tables() = table->Stats();
  } else {
    RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
    *response.add_tables() = table->Stats();
  }
  const MemoryBudget& budget = context.daemon.environment.pool.budget();
  response.set_memory_used(static_cast<int64_t>(budget.used()));
  response.set_memory_limit(static_cast<int64_t>(budget.limit()));
  return Seal(response);
}

}  // namespace replayring
