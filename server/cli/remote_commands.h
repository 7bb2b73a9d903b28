#pragma once

// Connecting to running daemons, and the commands about their shards. They report to standard
// output.

#include <optional>
#include <string>
#include <vector>

#include "client/cpp/client.h"
#include "server/cli/outgoing_tls.h"

namespace replayring {

struct RemoteOptions {
  std::vector<std::string> addresses = {"127.0.0.1:50151"};
  std::string token;
  std::optional<std::string> token_file;
  OutgoingTls tls;
  absl::Duration timeout;
};
absl::StatusOr<client::Client> Connect(const RemoteOptions& options);

// Lets a call that may take long report at once that a shard, or the `only` one, is away.
absl::Status CheckShardsAreUp(const client::Client& client, std::optional<size_t> only = {});

// With an interval it goes on until it is interrupted.
absl::Status PrintStats(const client::Client& client, bool as_json,
                        std::optional<absl::Duration> interval);
absl::Status TakeCheckpoint(const client::Client& client);
absl::Status DrainShard(const client::Client& client, size_t shard, bool draining);

}  // namespace replayring
