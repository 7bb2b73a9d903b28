#pragma once

#include <grpcpp/server_context.h>

#include <chrono>
#include <memory>

#include "absl/status/statusor.h"
#include "server/runtime/log_limiter.h"
#include "server/service/daemon.h"
#include "server/transport/metrics.h"
#include "server/transport/receive_quota.h"

namespace replayring {

// The start and the end of every call of one method. Thread-safe.
class Gate {
 public:
  // One call, from its arrival until its status is known. It lasts no longer than its context.
  class Pass {
   public:
    Pass(Gate& gate, grpc::CallbackServerContext& context)
        : gate_(gate), context_(context), arrived_(std::chrono::steady_clock::now()) {}

    Daemon& daemon() const { return gate_.daemon_; }
    grpc::CallbackServerContext& context() const { return context_; }

    // Checks the caller's token, its role and its view of the shards, as they are now.
    absl::StatusOr<std::shared_ptr<const Grant>> Admit() const;
    // Counts and logs the outcome, and puts its reason into the trailers. Finish the call with it.
    grpc::Status Conclude(const absl::Status& status) const;

   private:
    Gate& gate_;
    grpc::CallbackServerContext& context_;
    std::chrono::steady_clock::time_point arrived_;
  };

  // `metrics` may be null.
  Gate(const char* method, Role role, Daemon& daemon, Metrics* metrics, ReceiveQuota& quota);

 private:
  const char* method_;
  Role role_;
  Daemon& daemon_;
  ReceiveQuota& quota_;
  Metrics::Observer observe_;
  LogLimiter limiter_;
};

}  // namespace replayring
