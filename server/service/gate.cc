#include "server/service/gate.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>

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

}  // namespace

absl::StatusOr<std::shared_ptr<const Grant>> Gate::Admit(absl::string_view authorization,
                                                         absl::string_view shard) const {
  RR_ASSIGN_OR_RETURN(auto grant, daemon_.access.Authenticate(authorization));
  RR_RETURN_IF_ERROR(grant->CheckRole(role_, method_));
  if (absl::string_view(method_) == "DescribeShard") return grant;
  RR_RETURN_IF_ERROR(daemon_.membership.CheckView(shard));
  const Environment& environment = daemon_.environment;
  if (!shard.empty() || daemon_.membership.count() <= 1) return grant;
  if (const auto suffix = daemon_.unsharded_callers.Admit("", environment.now_micros())) {
    environment.warn(absl::StrCat(
        "a call of ", method_, " has no ", kShardHeader, " header, so it sees only this one of ",
        daemon_.membership.count(),
        " shards; a program with stock stubs should connect to `replayring gateway`", *suffix));
  }
  return grant;
}

std::string Gate::Conclude(const absl::Status& status,
                           std::chrono::steady_clock::time_point arrived,
                           absl::FunctionRef<std::string()> peer) {
  if (observe_)
    observe_(status,
             std::chrono::duration<double>(std::chrono::steady_clock::now() - arrived).count());
  if (status.ok()) return "";
  const std::optional<Reason> reason = ReasonOf(status);
  const char* prefix = reason == Reason::kTimeout ? "timed out waiting for " : "";
  const std::string message = Shortened(absl::StrCat(prefix, status.message()));
  if (!reason || std::ranges::count(kRoutine, *reason) > 0) return message;
  const std::string name(ReasonName(*reason));
  if (const auto suffix = limiter_.Admit(name, daemon_.environment.now_micros())) {
    daemon_.environment.warn(absl::StrCat("refused ", method_, " from ", Quote(peer()), " with ",
                                          name, ": ", message, *suffix));
  }
  return message;
}

}  // namespace replayring
