#include "client/cpp/client.h"

#include <utility>

#include "client/cpp/session.h"
#include "tensor/codec.h"
#include "tensor/limits.h"

namespace replayring::client {

Client::Client(const std::string& address, const ClientOptions& options)
    : session_(std::make_shared<Session>(address, options.token, options.timeout)) {}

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
    RR_ASSIGN_OR_RETURN(const Schema schema, Schema::Of(*example, 0));
    *request.mutable_schema() = EncodeSchema(schema);
  }
  RR_ASSIGN_OR_RETURN(const auto response,
                      session_->Call<v1::CreateTableResponse>("CreateTable", request));
  return Table(session_, response.info());
}

absl::StatusOr<Table> Client::GetTable(const std::string& name) const {
  v1::DescribeTableRequest request;
  request.set_table(name);
  RR_ASSIGN_OR_RETURN(const auto response,
                      session_->Call<v1::DescribeTableResponse>("DescribeTable", request));
  return Table(session_, response.info());
}

absl::StatusOr<std::vector<std::string>> Client::ListTables() const {
  RR_ASSIGN_OR_RETURN(const auto response, session_->Call<v1::ListTablesResponse>(
                                               "ListTables", v1::ListTablesRequest()));
  return std::vector(response.tables().begin(), response.tables().end());
}

absl::Status Client::DropTable(const std::string& name) const {
  v1::DropTableRequest request;
  request.set_table(name);
  return session_->Call<v1::DropTableResponse>("DropTable", request).status();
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
  RR_RETURN_IF_ERROR(
      session_->connection.Call("Publish", Seal(request, data), response, call).status());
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
  RR_ASSIGN_OR_RETURN(const Rope data,
                      session_->connection.Call("Fetch", Seal(request), response, call));
  RR_ASSIGN_OR_RETURN(TensorDict values,
                      DecodeTensorDict(response.parameters(), session_->buffers.Join(data)));
  return Parameters{response.version(), std::move(values)};
}

absl::Status Client::Checkpoint(Timeout timeout) const {
  v1::CheckpointResponse response;
  const CallOptions call{session_->DeadlineOf(timeout),
                         v1::CheckpointRequest::kTimeoutSecondsFieldNumber};
  return session_->connection.Call("Checkpoint", {}, response, call).status();
}

}  // namespace replayring::client
