#include "server/transport/gate.h"

#include <algorithm>
#include <array>
#include <string>

#include "common/base/errors.h"

namespace replayring {
namespace {

// Clients meet these in normal running.
constexpr std::array kRoutine = {Reason::kNotFound,   Reason::kDropped,
                                 Reason::kTimeout,    Reason::kShuttingDown,
                                 Reason::kRecovering, Reason::kShardsChanged};

// Clients refuse more than 8 KiB of trailers, in which a byte of a message can take three.
std::string Shortened(std::string message) {
  constexpr size_t kMaxBytes = 2000;
  if (message.size() <= kMaxBytes) return message;
  size_t size = kMaxBytes;
  const auto continues_character = [](unsigned char byte) { return (byte & 0xc0) == 0x80; };
  while (size > 0 && continues_character(message[size])) --size;
  return message.substr(0, size) + "...";
}

absl::string_view Header(const grpc::CallbackServerContext& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

}  // namespace

Gate::Gate(const char* method, Role role, Daemon& daemon, Metrics* metrics, ReceiveQuota& quota)
    : method_(method),
      role_(role),
      daemon_(daemon),
      quota_(quota),
      observe_(metrics != nullptr ? metrics->ObserverOf(method) : nullptr) {}

absl::StatusOr<std::shared_ptr<const Grant>> Gate::Pass::Admit() const {
  gate_.quota_.Adjust();
  RR_ASSIGN_OR_RETURN(auto grant, daemon().access.Authenticate(Header(context_, "authorization")));
  RR_RETURN_IF_ERROR(grant->CheckRole(gate_.role_, gate_.method_));
  if (absl::string_view(gate_.method_) != "DescribeShard") {
    RR_RETURN_IF_ERROR(daemon().membership.CheckView(Header(context_, kShardHeader)));
  }
  return grant;
}

grpc::Status Gate::Pass::Conclude(const absl::Status& status) const {
  if (gate_.observe_) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - arrived_;
    gate_.observe_(status, elapsed.count());
  }
  if (status.ok()) return grpc::Status::OK;
  const std::optional<Reason> reason = ReasonOf(status);
  const char* prefix = reason == Reason::kTimeout ? "timed out waiting for " : "";
  const std::string message = Shortened(absl::StrCat(prefix, status.message()));
  if (reason) {
    const std::string name(ReasonName(*reason));
    context_.AddTrailingMetadata(kReasonTrailer, name);
    const Environment& environment = daemon().environment;
    const auto suffix = std::ranges::count(kRoutine, *reason) > 0
                            ? std::nullopt
                            : gate_.limiter_.Admit(name, environment.now_micros());
    if (suffix) {
      environment.warn(absl::StrCat("refused ", gate_.method_, " from ", Quote(context_.peer()),
                                    " with ", name, ": ", message, *suffix));
    }
  }
  return {static_cast<grpc::StatusCode>(status.code()), message};
}

}  // namespace replayring
