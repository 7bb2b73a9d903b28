#pragma once

#include <grpcpp/server_context.h>

#include <chrono>
#include <memory>

#include "server/transport/transport.h"

namespace replayring {

// One call's way through its method's gate. It lasts no longer than its context.
class GrpcCall {
 public:
  GrpcCall(Transport& transport, Gate& gate, grpc::CallbackServerContext& context)
      : transport_(transport),
        gate_(gate),
        context_(context),
        arrived_(std::chrono::steady_clock::now()) {}

  Transport& transport() const { return transport_; }
  grpc::CallbackServerContext& context() const { return context_; }

  // Empty if the call has no such header.
  absl::string_view Header(const char* name) const;
  // Checks the token and the shard header. Call it for each message, since tokens can be revoked.
  absl::StatusOr<std::shared_ptr<const Grant>> Admit() const;
  // Also puts an error's reason into the trailers. Finish the call with the result.
  grpc::Status Conclude(const absl::Status& status) const;

 private:
  Transport& transport_;
  Gate& gate_;
  grpc::CallbackServerContext& context_;
  std::chrono::steady_clock::time_point arrived_;
};

}  // namespace replayring
