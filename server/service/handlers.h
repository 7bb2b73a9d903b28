#pragma once

// One function for each unary RPC of service.proto.

#include "absl/status/statusor.h"
#include "common/wire/codec.h"
#include "replayring/v1/service.pb.h"
#include "server/records/patch.h"
#include "server/service/call.h"
#include "server/service/daemon.h"

namespace replayring {

struct CallContext {
  Daemon& daemon;
  const Grant& grant;
  // The request's `data` field.
  Rope data;
  // It has no waiter. A handler that needs a thread says so before it changes anything, and is
  // called again there.
  Caller caller;
};

template <typename Request>
absl::StatusOr<std::optional<double>> TimeoutOf(const Request& request) {
  if (!request.has_timeout_seconds()) return std::nullopt;
  if (request.timeout_seconds() >= 0) return request.timeout_seconds();
  return Error(Reason::kBadRequest, "timeout_seconds must be 0 or more, but is ",
               request.timeout_seconds());
}

// An error names the request's field.
inline absl::StatusOr<Tensor> DecodeNamed(const char* field, const v1::Tensor& message,
                                          const Rope& data) {
  absl::StatusOr<Tensor> tensor = DecodeTensor(message, data);
  return tensor.ok() ? tensor : WithContext(tensor.status(), field);
}

// These two need no table, and the gateway uses them too.
absl::Status CheckWriterFields(const v1::InsertRequest& request);
absl::StatusOr<UpdateRequest> DecodeUpdate(const v1::UpdateRequest& request, const Rope& data);

Attempt<Answer> Serve(const v1::DescribeTableRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::ListTablesRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::ClearTableRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::DropTableRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::DropStreamRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::EndStreamsRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::ProposeSchemaRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::StatsRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::CheckpointRequest& request, CallContext& context);

Attempt<Answer> Serve(const v1::CreateTableRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::CreateViewRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::DropViewRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::AlterRequest& request, CallContext& context);

Attempt<Answer> Serve(const v1::InsertRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::SampleRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::CanSampleRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::ShareMemoryRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::OpenLocalChannelRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::ReadRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::ListEpisodesRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::UpdateRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::UpdatePrioritiesRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::AcknowledgeRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::RenewRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::ReleaseRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::PublishRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::FetchRequest& request, CallContext& context);

Attempt<Answer> Serve(const v1::DescribeShardRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::DrainShardRequest& request, CallContext& context);
Attempt<Answer> Serve(const v1::LocateRequest& request, CallContext& context);

}  // namespace replayring
