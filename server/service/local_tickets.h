#pragma once

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "replayring/v1/service.pb.h"
#include "server/runtime/environment.h"

namespace replayring {

// Lets the two ends of a local connection show each other that they have met over gRPC. A ticket is
// signed, so nothing is kept for it. Thread-safe once it has its socket.
class LocalTickets {
 public:
  explicit LocalTickets(const Environment& environment);

  // Call it before any ticket is asked for, if there is a local channel.
  void SetSocket(std::string name) { socket_ = std::move(name); }

  v1::OpenLocalChannelResponse Issue() const;
  // Nothing if the ticket is not one of ours.
  std::optional<std::string> ProofOf(absl::string_view ticket) const;

 private:
  std::string Sign(absl::string_view text) const;

  const Environment& environment_;
  std::string key_;
  std::string socket_;
};

// 128 unpredictable bits, in hexadecimal.
std::string RandomText(const Environment& environment);

}  // namespace replayring
