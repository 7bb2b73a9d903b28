#include "server/cli/gateway_command.h"

#include <spdlog/spdlog.h>

#include "client/cpp/call.h"
#include "server/gateway/gateway.h"

namespace replayring {
namespace {

// Returns whether the shards take calls without a token, or CANCELLED if the process is to stop.
absl::StatusOr<bool> AwaitShards(const gateway::Gateway& gateway, const StopRequest& stop) {
  for (bool is_first = true; !stop.HasCome(); is_first = false) {
    absl::StatusOr<bool> are_open = gateway.AreShardsOpen();
    if (!client::IsAbsence(are_open.status())) return are_open;
    if (is_first) spdlog::warn("waiting for a shard: {}", std::string(are_open.status().message()));
  }
  return absl::CancelledError();
}

}  // namespace

absl::Status RunGateway(const GatewayOptions& options) {
  if (options.shards.empty()) return absl::InvalidArgumentError("--shards is required");
  RR_RETURN_IF_ERROR(CheckShardAddresses(options.shards));
  const StopRequest stop(options.stop_with_stdin);
  const Environment environment = MakeEnvironment(options.memory_limit);
  // It has no tables, and gives the server its limits, health and metrics.
  Daemon daemon(environment);
  Secrets secrets(options.secrets, daemon.access);
  RR_RETURN_IF_ERROR(secrets.Load());
  const gateway::Gateway gateway(options.shards, options.shard_tls.IfUsed());

  Server::Options listening = ServerOptions(options, secrets);
  // Whether the shards ask for tokens shows only later, and until then no call is served.
  const bool may_be_open = std::exchange(listening.may_be_public, true);
  listening.relay = &gateway.relay();
  daemon.SetStatus(Error(Reason::kRecovering, "the gateway is waiting for a shard"));
  RR_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(listening, daemon));
  const absl::StatusOr<bool> are_open = AwaitShards(gateway, stop);
  if (!are_open.ok())
    return absl::IsCancelled(are_open.status()) ? absl::OkStatus() : are_open.status();
  if (*are_open && server->is_public() && !may_be_open) {
    return absl::FailedPreconditionError(
        "other machines can reach the gateway, and its shards ask for no token, so it needs "
        "--tls-client-ca; or pass --allow-insecure to let anyone in");
  }
  daemon.SetStatus(absl::OkStatus());
  ServeUntilStopped(*server, secrets, environment, stop);
  return absl::OkStatus();
}

}  // namespace replayring
