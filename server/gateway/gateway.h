// One address for many shards: docs/shards.md describes it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"

namespace replayring {

class Relay;

namespace gateway {

// The C++ client blocks, so each call has a thread, and a Write call two.
class Gateway {
 public:
  Gateway(std::vector<std::string> shards, std::optional<client::TlsOptions> tls);
  ~Gateway();
  Gateway(const Gateway&) = delete;
  Gateway& operator=(const Gateway&) = delete;

  // What answers the calls of a Server. The Server must end before the gateway does.
  Relay& relay() const;
  // Asks a shard whether it takes calls without a token.
  absl::StatusOr<bool> AreShardsOpen() const;

 private:
  class Calls;

  const std::unique_ptr<Calls> calls_;
};

}  // namespace gateway
}  // namespace replayring
