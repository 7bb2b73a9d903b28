#pragma once

#include <optional>

#include "client/cpp/options.h"

namespace replayring {

// The flags for TLS to daemons: --tls* of the commands that call them, and the gateway's
// --shard-tls*.
struct OutgoingTls {
  // Any one of the flags turns it on.
  std::optional<client::TlsOptions> IfUsed() const {
    const bool has_any = !(given.ca + given.cert + given.key + given.server_name).empty();
    return is_on || has_any ? std::optional(given) : std::nullopt;
  }

  bool is_on = false;
  client::TlsOptions given;
};

}  // namespace replayring
