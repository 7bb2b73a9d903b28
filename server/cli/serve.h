#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/rpc/server.h"

namespace replayring {

struct ServeOptions {
  Server::Options server;
  std::optional<int64_t> memory_limit;
  std::optional<std::string> data_dir;
  absl::Duration checkpoint_interval;
  bool stop_with_stdin = false;
};

// `replayring serve`: runs a daemon until SIGTERM or SIGINT. No other thread may exist yet.
absl::Status RunDaemon(const ServeOptions& options);

}  // namespace replayring
