#pragma once

#include <grpcpp/server_context.h>

#include "absl/status/status.h"

namespace replayring {

// The status with which to finish a call. It also puts the reason into the call's trailers.
grpc::Status ToGrpcStatus(const absl::Status& status, grpc::CallbackServerContext& context);

}  // namespace replayring
