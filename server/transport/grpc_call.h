#pragma once

#include <grpcpp/server_context.h>

#include <chrono>
#include <memory>

#include "server/runtime/executor.h"
#include "server/service/gate.h"
#include "server/transport/receive_quota.h"

namespace replayring {

// What all calls over gRPC share.
struct GrpcTransport {
  explicit GrpcTransport(Daemon& daemon) : daemon(daemon), quota(daemon) {}

  Daemon& daemon;
  ReceiveQuota quota;
  Executors executors;
};

// One call's way through its method's gate. It lasts no longer than its context.
class GrpcCall {
 public:
  GrpcCall(GrpcTransport& transport, Gate& gate, grpc::CallbackServerContext& context)
      : transport_(transport),
        gate_(gate),
        context_(context),
        arrived_(std::chrono::steady_clock::now()) {}

  GrpcTransport& transport() const { return transport_; }
  grpc::CallbackServerContext& context() const { return context_; }

  // For each message that it receives.
  absl::StatusOr<std::shared_ptr<const Grant>> Admit() const;
  // Also puts an error's reason into the trailers. Finish the call with the result.
  grpc::Status Conclude(const absl::Status& status) const;

 private:
  GrpcTransport& transport_;
  Gate& gate_;
  grpc::CallbackServerContext& context_;
  std::chrono::steady_clock::time_point arrived_;
};

}  // namespace replayring
