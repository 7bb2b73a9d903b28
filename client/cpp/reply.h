#pragma once

#include "absl/status/statusor.h"
#include "common/base/errors.h"
#include "common/wire/envelope.h"

namespace replayring::client {

// The error for a reply that breaks the protocol. It has no Reason, since the call was not at
// fault.
inline absl::Status MalformedReply(absl::string_view why) {
  return absl::InternalError(absl::StrCat("the daemon's reply is malformed: ", why));
}

// For what was decoded from a reply: the codec's own errors would blame the request.
template <typename T>
absl::StatusOr<T> FromReply(absl::StatusOr<T> decoded) {
  if (!decoded.ok()) return MalformedReply(decoded.status().message());
  return decoded;
}

// Parses all but the reply's `data` into `header`, and returns the data.
inline absl::StatusOr<Rope> ParseReply(const Rope& reply, google::protobuf::MessageLite& header) {
  return FromReply(Unseal(reply, header));
}

}  // namespace replayring::client
