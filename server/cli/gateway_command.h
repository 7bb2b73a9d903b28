#pragma once

#include "server/cli/outgoing_tls.h"
#include "server/cli/serve.h"

namespace replayring {

struct GatewayOptions : ListenOptions {
  OutgoingTls shard_tls;
};

// `replayring gateway`: runs until SIGTERM or SIGINT. No other thread may exist yet.
absl::Status RunGateway(const GatewayOptions& options);

}  // namespace replayring
