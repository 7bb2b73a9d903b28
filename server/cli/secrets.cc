#include "server/cli/secrets.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "common/base/errors.h"
#include "server/cli/text_file.h"

namespace replayring {
namespace {

void Report(const char* what, const absl::StatusOr<bool>& changed, absl::Status& trouble) {
  if (changed.value_or(false)) spdlog::info("reloaded the {}", what);
  if (std::exchange(trouble, changed.status()) != changed.status() && !changed.ok()) {
    spdlog::warn("keeping the old {}: {}", what, std::string(changed.status().message()));
  }
}

}  // namespace

absl::Status Secrets::Load() {
  if (files_.tls_cert.has_value() != files_.tls_key.has_value()) {
    return absl::InvalidArgumentError("--tls-cert and --tls-key must be given together");
  }
  if (files_.tls_client_ca && !files_.tls_cert) {
    return absl::InvalidArgumentError("--tls-client-ca needs --tls-cert and --tls-key");
  }
  RR_RETURN_IF_ERROR(LoadTokens().status());
  return LoadCertificates().status();
}

void Secrets::Reload() {
  Report("tokens", LoadTokens(), token_trouble_);
  Report("certificates", LoadCertificates(), certificate_trouble_);
}

absl::StatusOr<bool> Secrets::LoadTokens() {
  if (!files_.tokens) return false;
  RR_ASSIGN_OR_RETURN(std::string text, ReadTextFile(*files_.tokens));
  if (text == tokens_in_use_) return false;
  const absl::StatusOr<std::vector<TokenLine>> lines = ParseTokenFile(text);
  RR_RETURN_IF_ERROR(WithContext(lines.status(), Quote(*files_.tokens)));
  access_.SetTokens(*lines);
  tokens_in_use_ = std::move(text);
  return true;
}

absl::StatusOr<bool> Secrets::LoadCertificates() {
  if (!files_.tls_cert) return false;
  RR_ASSIGN_OR_RETURN(const std::string chain, ReadTextFile(*files_.tls_cert));
  RR_ASSIGN_OR_RETURN(const std::string key, ReadTextFile(*files_.tls_key));
  RR_ASSIGN_OR_RETURN(const std::string ca,
                      files_.tls_client_ca ? ReadTextFile(*files_.tls_client_ca) : std::string());
  if (chain + key + ca == certificates_in_use_) return false;
  RR_RETURN_IF_ERROR(certificates_.Set(chain, key, files_.tls_client_ca ? &ca : nullptr));
  certificates_in_use_ = chain + key + ca;
  return true;
}

}  // namespace replayring
