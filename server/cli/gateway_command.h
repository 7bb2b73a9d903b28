#pragma once

#include "server/cli/outgoing_tls.h"
#include "server/cli/serve.h"

namespace replayring {

struct GatewayOptions : ListenOptions {
  OutgoingTls shard_tls;
};

// `replayring gateway`: runs until a StopRequest. No other thread may exist yet.
absl::Status RunGateway(const GatewayOptions& options);

}  // namespace replayring
