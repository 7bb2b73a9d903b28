#pragma once

#include <string>

#include "absl/status/status.h"

namespace replayring {

// The daemon's TLS material, in files in memory for gRPC to watch. Given the operator's own files,
// gRPC would not say what is wrong with them, and would refuse every client while a certificate and
// its key were being replaced one after the other.
class Certificates {
 public:
  Certificates() = default;
  ~Certificates();
  Certificates(const Certificates&) = delete;
  Certificates& operator=(const Certificates&) = delete;

  // Takes PEM. Unless it is all usable, nothing changes. Without `client_ca`, clients need none.
  absl::Status Set(const std::string& chain, const std::string& key, const std::string* client_ca);

  // One file with both the chain and the key.
  std::string identity_path() const;
  // Empty if there is none.
  std::string client_ca_path() const;

 private:
  int identity_ = -1;
  int client_ca_ = -1;
};

}  // namespace replayring
