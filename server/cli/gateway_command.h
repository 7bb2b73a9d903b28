#pragma once

#include "client/cpp/options.h"
#include "server/cli/serve.h"

namespace replayring {

struct GatewayOptions : ListenOptions {
  bool uses_shard_tls = false;
  client::TlsOptions shard_tls;
};

// `replayring gateway`: runs until SIGTERM or SIGINT. No other thread may exist yet.
absl::Status RunGateway(const GatewayOptions& options);

}  // namespace replayring
