#include "client/cpp/client.h"

#include <utility>

#include "client/cpp/agreement.h"
#include "client/cpp/listing.h"
#include "client/cpp/ragged_keys.h"
#include "client/cpp/session.h"
#include "common/base/limits.h"
#include "common/wire/codec.h"

namespace replayring::client {

Client::Client(const std::string& address, const ClientOptions& options)
    : Client(std::vector{address}, options) {}

Client::Client(std::vector<std::string> shards, const ClientOptions& options)
    : session_(std::make_shared<Session>(std::move(shards), options)) {}

absl::StatusOr<Table> Client::CreateTable(const std::string& name, const v1::TableOptions& options,
                                          const std::optional<TensorDict>& example) const {
  v1::CreateTableRequest request;
  request.set_table(name);
  *request.mutable_options() = options;
  if (example && !example->batch_size().empty()) {
    return Error(Reason::kBadRequest, "the example must be one record, but has the batch size ",
                 ShapeName(example->batch_size()));
  }
  if (example) {
    RR_ASSIGN_OR_RETURN(const auto packed, PackPlainLeaves(*example, options));
    RR_ASSIGN_OR_RETURN(const Schema schema, Schema::Of(packed ? *packed : *example, 0));
    *request.mutable_schema() = EncodeSchema(schema);
  }
  return CreateTable(request);
}

absl::StatusOr<Table> Client::CreateTable(const v1::CreateTableRequest& request) const {
  RR_ASSIGN_OR_RETURN(v1::TableInfo info,
                      client::CreateTable(session_->shards(), request, session_->DeadlineOf({})));
  return Table(session_, std::move(info));
}

absl::StatusOr<Table> Client::GetTable(const std::string& name) const {
  RR_ASSIGN_OR_RETURN(v1::TableInfo info,
                      DescribeTable(session_->shards(), name, session_->DeadlineOf({})));
  return Table(session_, std::move(info));
}

absl::StatusOr<std::vector<std::string>> Client::ListTables() const {
  return FetchTableNames(session_->shards(), session_->DeadlineOf({}));
}

absl::Status Client::DropTable(const std::string& name) const {
  v1::DropTableRequest request;
  request.set_table(name);
  RR_RETURN_IF_ERROR(
      session_->shards().Command("DropTable", Seal(request), {session_->DeadlineOf({})}));
  session_->ForgetGatherers(name);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Client::Publish(const std::string& name, const TensorDict& parameters,
                                        Timeout timeout) const {
  v1::PublishRequest request;
  request.set_name(name);
  Rope data;
  EncodeTensorDict(parameters, *request.mutable_parameters(), data);
  RR_RETURN_IF_ERROR(CheckBatchBytes("the parameter set", data.size()));
  v1::PublishResponse response;
  const CallOptions call{session_->DeadlineOf(timeout)};
  RR_RETURN_IF_ERROR(session_->Call(0, "Publish", Seal(request, data), response, call).status());
  return response.version();
}

absl::StatusOr<Parameters> Client::Fetch(const std::string& name, std::optional<int64_t> newer_than,
                                         Timeout timeout) const {
  v1::FetchRequest request;
  request.set_name(name);
  if (newer_than) request.set_newer_than(*newer_than);
  v1::FetchResponse response;
  const CallOptions call{session_->DeadlineOf(timeout),
                         v1::FetchRequest::kTimeoutSecondsFieldNumber};
  RR_ASSIGN_OR_RETURN(const Rope data, session_->Call(0, "Fetch", Seal(request), response, call));
  RR_ASSIGN_OR_RETURN(
      TensorDict values,
      FromReply(DecodeTensorDict(response.parameters(), session_->buffers().Join(data))));
  return Parameters{response.version(), std::move(values)};
}

absl::Status Client::Checkpoint(Timeout timeout) const {
  const CallOptions call{session_->DeadlineOf(timeout),
                         v1::CheckpointRequest::kTimeoutSecondsFieldNumber};
  return session_->shards().Command("Checkpoint", {}, call);
}

absl::StatusOr<std::vector<ShardInfo>> Client::DescribeShards() const {
  Shards& shards = session_->shards();
  const absl::Time deadline = session_->DeadlineOf({});
  RR_ASSIGN_OR_RETURN(auto stats, shards.Gather<v1::StatsResponse>("Stats", v1::StatsRequest(),
                                                                   Need::kOne, deadline));
  RR_ASSIGN_OR_RETURN(Shards::Descriptions descriptions, shards.Refresh(deadline));
  std::vector<ShardInfo> infos;
  for (const std::shared_ptr<Connection>& connection : shards.connections()) {
    const size_t shard = infos.size();
    infos.push_back({connection->address(), descriptions[shard].draining()});
    if (stats.contains(shard)) infos.back().stats = std::move(stats[shard]);
  }
  return infos;
}

absl::Status Client::Drain(size_t shard, bool draining, Timeout timeout) const {
  v1::DrainShardRequest request;
  request.set_draining(draining);
  const CallOptions call{session_->DeadlineOf(timeout),
                         v1::DrainShardRequest::kTimeoutSecondsFieldNumber};
  RR_RETURN_IF_ERROR(session_->shards().Refresh(call.deadline).status());
  return session_->shards().Call(shard, "DrainShard", Seal(request), call).status();
}

}  // namespace replayring::client
