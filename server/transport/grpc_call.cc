#include "server/transport/grpc_call.h"

#include <optional>
#include <string>

namespace replayring {

absl::string_view GrpcCall::Header(const char* name) const {
  const auto found = context_.client_metadata().find(name);
  if (found == context_.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

absl::StatusOr<std::shared_ptr<const Grant>> GrpcCall::Admit() const {
  transport_.quota.Adjust();
  return gate_.Admit(Header("authorization"), Header(kShardHeader));
}

grpc::Status GrpcCall::Conclude(const absl::Status& status) const {
  const std::string message = gate_.Conclude(status, arrived_, [&] { return context_.peer(); });
  if (const std::optional<Reason> reason = ReasonOf(status)) {
    context_.AddTrailingMetadata(kReasonTrailer, std::string(ReasonName(*reason)));
  }
  return {static_cast<grpc::StatusCode>(status.code()), message};
}

}  // namespace replayring
