#pragma once

#include <grpcpp/resource_quota.h>

#include <atomic>
#include <cstddef>

#include "server/service/daemon.h"

namespace replayring {

// Keeps the messages that gRPC buffers, before the daemon sees them, within what the memory limit
// leaves. Near its quota gRPC slows senders down, and past it ends calls, which clients then retry.
// Thread-safe.
class ReceiveQuota {
 public:
  explicit ReceiveQuota(const Daemon& daemon);

  const grpc::ResourceQuota& quota() const { return quota_; }

  // Follows the memory in use. It is cheap enough to call for each message.
  void Adjust();
  // Counts a message that the local channel is about to receive, or fails with NO_ROOM.
  absl::StatusOr<Metered> Take(size_t bytes);
  // Makes room for a message that replaces the largest record or parameter set.
  void MeasureLargest();

 private:
  const Daemon& daemon_;
  grpc::ResourceQuota quota_;
  std::atomic<size_t> size_ = 0;
  std::atomic<size_t> largest_ = 0;
};

}  // namespace replayring
