#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "server/service/access.h"
#include "server/transport/certificates.h"

namespace replayring {

struct SecretFiles {
  std::optional<std::string> tokens;
  std::optional<std::string> tls_cert;
  std::optional<std::string> tls_key;
  std::optional<std::string> tls_client_ca;
};

// Keeps the daemon's tokens and certificates equal to their files. It is not thread-safe.
class Secrets {
 public:
  Secrets(SecretFiles files, Access& access) : files_(std::move(files)), access_(access) {}

  absl::Status Load();
  // Takes what has changed, and logs it. A file that cannot be used changes nothing.
  void Reload();

  // Null without TLS.
  const Certificates* certificates() const { return files_.tls_cert ? &certificates_ : nullptr; }

 private:
  // These return whether there was a change.
  absl::StatusOr<bool> LoadTokens();
  absl::StatusOr<bool> LoadCertificates();

  const SecretFiles files_;
  Access& access_;
  Certificates certificates_;
  std::optional<std::string> tokens_in_use_;
  std::optional<std::string> certificates_in_use_;
  // What was last reported, so that it is said once.
  absl::Status token_trouble_;
  absl::Status certificate_trouble_;
};

}  // namespace replayring
