#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/grpc_channel.h"
#include "client/cpp/local_stream.h"

namespace replayring::client {

// Finds out whether a daemon is on this host, and keeps connections to its local channel.
// Thread-safe.
//
// Take and StartWrite return null for a call that is to go over gRPC. They fail only as that call
// would have: the daemon is away or silent, or the call was cancelled.
class LocalChannel {
 public:
  LocalChannel(std::string address, GrpcChannel& grpc)
      : address_(std::move(address)), grpc_(grpc) {}

  // A connection for unary calls, which is the caller's alone until it gives it back.
  absl::StatusOr<std::unique_ptr<LocalStream>> Take(const CallTerms& terms);
  void GiveBack(std::unique_ptr<LocalStream> stream);
  absl::StatusOr<std::unique_ptr<WriteCall>> StartWrite(const CallTerms& terms);

  // For when another daemon may have the address by the next call.
  void Forget();

 private:
  absl::StatusOr<std::unique_ptr<LocalStream>> Connect(const CallTerms& terms);
  absl::StatusOr<std::unique_ptr<LocalStream>> ConnectAnew(const CallTerms& terms);

  const std::string address_;
  GrpcChannel& grpc_;
  Mutex mutex_;
  // The daemon's last invitation, or null if no connection could be made with it.
  LocalStream::Invitation invitation_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::unique_ptr<LocalStream>> idle_ ABSL_GUARDED_BY(mutex_);
  // Until then no invitation is asked for, and no Write call is made here.
  absl::Time asks_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time writes_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace replayring::client
