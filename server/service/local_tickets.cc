#include "server/service/local_tickets.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "absl/strings/str_cat.h"

namespace replayring {

std::string RandomText(const Environment& environment) {
  return absl::StrCat(absl::Hex(environment.entropy(), absl::kZeroPad16),
                      absl::Hex(environment.entropy(), absl::kZeroPad16));
}

LocalTickets::LocalTickets(const Environment& environment)
    : environment_(environment), key_(RandomText(environment)) {}

std::string LocalTickets::Sign(absl::string_view text) const {
  std::string signature(SHA256_DIGEST_LENGTH, 0);
  HMAC(EVP_sha256(), key_.data(), static_cast<int>(key_.size()),
       reinterpret_cast<const unsigned char*>(text.data()), text.size(),
       reinterpret_cast<unsigned char*>(signature.data()), nullptr);
  return signature;
}

v1::OpenLocalChannelResponse LocalTickets::Issue() const {
  v1::OpenLocalChannelResponse invitation;
  if (socket_.empty()) return invitation;
  const std::string nonce = RandomText(environment_);
  invitation.set_socket(socket_);
  invitation.set_ticket(Sign(nonce) + nonce);
  invitation.set_proof(Sign(invitation.ticket()));
  return invitation;
}

std::optional<std::string> LocalTickets::ProofOf(absl::string_view ticket) const {
  if (ticket.size() <= SHA256_DIGEST_LENGTH) return std::nullopt;
  const std::string signature = Sign(ticket.substr(SHA256_DIGEST_LENGTH));
  if (CRYPTO_memcmp(signature.data(), ticket.data(), signature.size()) != 0) return std::nullopt;
  return Sign(ticket);
}

}  // namespace replayring
