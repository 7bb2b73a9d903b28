#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "replayring/v1/service.pb.h"
#include "server/cli/secrets.h"

namespace replayring {

struct ServeOptions {
  std::vector<std::string> listen = {"127.0.0.1:50151"};
  std::optional<std::string> health_listen;
  std::optional<std::string> metrics_listen;
  SecretFiles secrets;
  bool allow_insecure = false;
  std::optional<uint32_t> shard_index;
  std::vector<std::string> shards;
  std::optional<int64_t> memory_limit;
  std::optional<std::string> data_dir;
  absl::Duration checkpoint_interval;
  std::string log_format = "text";
  bool stop_with_stdin = false;
  std::vector<v1::CreateTableRequest> tables;
};

// `replayring serve`: runs a daemon until SIGTERM or SIGINT. No other thread may exist yet.
absl::Status RunDaemon(const ServeOptions& options);

}  // namespace replayring
