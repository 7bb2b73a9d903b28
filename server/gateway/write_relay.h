#pragma once

#include <optional>

#include "server/gateway/relayed_call.h"

namespace replayring::gateway {

// The caller's side of a Write call. One thread may read while another writes.
class WriterSide {
 public:
  virtual ~WriterSide() = default;

  // Nothing once the caller has no more to send, and after StopReading.
  virtual std::optional<Rope> Read() = 0;
  virtual void StopReading() = 0;
  // False if the caller has gone.
  virtual bool Write(const Rope& message) = 0;
};

// Carries a Write call to its shard, and returns how it ended. It holds one message in each
// direction, and every confirmation is the shard's, so losing the gateway is like losing a
// connection.
absl::Status RelayWrite(const RelayedCall& call, WriterSide& writer);

}  // namespace replayring::gateway
