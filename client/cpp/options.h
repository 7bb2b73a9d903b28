#pragma once

#include <optional>
#include <string>

#include "absl/time/time.h"

namespace replayring::client {

// Paths of PEM files, which are read again whenever the client has to reconnect.
struct TlsOptions {
  // Vouches for the daemon. Default: the system's roots.
  std::string ca;
  // The client's own, for mutual TLS.
  std::string cert;
  std::string key;
  // Replaces the address's host in the check of the daemon's certificate.
  std::string server_name;
};

struct ClientOptions {
  std::string token;
  // The default for every wait. A call keeps trying for this long while the daemon is away.
  absl::Duration timeout = absl::Seconds(60);
  std::optional<TlsOptions> tls;
  // Samples, updates and writes reach each daemon on this machine through its local channel and
  // memory that it is lent. If false, everything goes over gRPC.
  bool shared_memory = true;
  // In place of `token`: a file that holds one. Calls and open writers follow its changes.
  std::string token_file;
};

}  // namespace replayring::client
