#include "server/rpc/grpc_status.h"

#include <string>

#include "tensor/errors.h"

namespace replayring {
namespace {

// Clients refuse more than 8 KiB of trailers, in which a byte of a message can take three.
std::string Shortened(std::string message) {
  constexpr size_t kMaxBytes = 2000;
  if (message.size() <= kMaxBytes) return message;
  size_t size = kMaxBytes;
  const auto continues_character = [](unsigned char byte) { return (byte & 0xc0) == 0x80; };
  while (size > 0 && continues_character(message[size])) --size;
  return message.substr(0, size) + "...";
}

}  // namespace

grpc::Status ToGrpcStatus(const absl::Status& status, grpc::CallbackServerContext& context) {
  if (status.ok()) return grpc::Status::OK;
  const std::optional<Reason> reason = ReasonOf(status);
  if (reason) context.AddTrailingMetadata(kReasonTrailer, std::string(ReasonName(*reason)));
  const char* prefix = reason == Reason::kTimeout ? "timed out waiting for " : "";
  return {static_cast<grpc::StatusCode>(status.code()),
          Shortened(absl::StrCat(prefix, status.message()))};
}

}  // namespace replayring
