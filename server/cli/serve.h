#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "replayring/v1/service.pb.h"
#include "server/cli/process.h"
#include "server/cli/secrets.h"
#include "server/transport/server.h"

namespace replayring {

// What a daemon and a gateway have in common.
struct ListenOptions {
  std::vector<std::string> listen = {"127.0.0.1:50151"};
  std::optional<std::string> health_listen;
  std::optional<std::string> metrics_listen;
  SecretFiles secrets;
  bool allow_insecure = false;
  std::vector<std::string> shards;
  std::optional<int64_t> memory_limit;
  std::string log_format = "text";
  bool stop_with_stdin = false;
};

struct ServeOptions : ListenOptions {
  std::optional<uint32_t> shard_index;
  std::optional<std::string> data_dir;
  absl::Duration checkpoint_interval;
  std::vector<v1::CreateTableRequest> tables;
};

absl::Status CheckShardAddresses(const std::vector<std::string>& shards);
Server::Options ServerOptions(const ListenOptions& options, const Secrets& secrets);
// Says that the server is ready, and looks after it until the process is to stop.
void ServeUntilStopped(Server& server, Secrets& secrets, const Environment& environment,
                       const StopRequest& stop);

// `replayring serve`: runs a daemon until a StopRequest. No other thread may exist yet.
absl::Status RunDaemon(const ServeOptions& options);

}  // namespace replayring
