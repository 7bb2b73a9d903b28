#pragma once

// The commands that act on running daemons. They report to standard output.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/client.h"

namespace replayring {

struct RemoteOptions {
  std::vector<std::string> addresses = {"127.0.0.1:50151"};
  std::string token;
  std::optional<std::string> token_file;
  bool uses_tls = false;
  client::TlsOptions tls;
  absl::Duration timeout;
};
absl::StatusOr<client::Client> Connect(const RemoteOptions& options);

// `settings` has the text of each option that was given.
absl::Status CreateTable(const client::Client& client, const std::string& name,
                         const std::map<std::string, std::string>& settings);
absl::Status ListTables(const client::Client& client);
absl::Status DescribeTable(const client::Client& client, const std::string& name,
                           bool with_streams);
absl::Status ClearTable(const client::Client& client, const std::string& name);
absl::Status DropTable(const client::Client& client, const std::string& name,
                       const std::optional<std::string>& stream);

// With an interval it goes on until it is interrupted.
absl::Status PrintStats(const client::Client& client, bool as_json,
                        std::optional<absl::Duration> interval);
absl::Status TakeCheckpoint(const client::Client& client);
absl::Status DrainShard(const client::Client& client, size_t shard, bool draining);

}  // namespace replayring
