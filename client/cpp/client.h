#pragma once

// The C++ client. Nothing in its headers names gRPC. An error's Reason, from ReasonOf, is one of
// those in service.proto.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "client/cpp/table.h"

namespace replayring::client {

struct ShardInfo {
  std::string address;
  bool draining = false;
  // Absent while it is away, starts or recovers.
  std::optional<v1::StatsResponse> stats;
};

struct Parameters {
  int64_t version;
  TensorDict values;
};

// It connects on first use, and reconnects by itself. It is thread-safe, and cheap to copy. Its
// tables and writers may outlive it. When the last of them goes, open leases are released.
class Client {
 public:
  // `address` is HOST:PORT or unix:PATH: a daemon, or any one of several shards.
  explicit Client(const std::string& address, const ClientOptions& options = {});
  // All shards, in order.
  explicit Client(std::vector<std::string> shards, const ClientOptions& options = {});

  // Returns the table that exists, if it has these options or was created with them. `example` is
  // one record, which gives the schema; by default the first write does.
  absl::StatusOr<Table> CreateTable(const std::string& name, const v1::TableOptions& options,
                                    const std::optional<TensorDict>& example = {}) const;
  absl::StatusOr<Table> CreateTable(const v1::CreateTableRequest& request) const;
  absl::StatusOr<Table> GetTable(const std::string& name) const;
  absl::StatusOr<std::vector<std::string>> ListTables() const;
  absl::Status DropTable(const std::string& name) const;

  // Replaces a named TensorDict, and returns its new, higher version.
  absl::StatusOr<int64_t> Publish(const std::string& name, const TensorDict& parameters,
                                  Timeout timeout = {}) const;
  // The newest version. It waits if there is none, or none new enough.
  absl::StatusOr<Parameters> Fetch(const std::string& name, std::optional<int64_t> newer_than = {},
                                   Timeout timeout = {}) const;

  // Returns once all of the daemon's state is on disk. It needs a daemon with a data folder.
  absl::Status Checkpoint(Timeout timeout = {}) const;

  // In order. One daemon is a list of one.
  absl::StatusOr<std::vector<ShardInfo>> DescribeShards() const;
  // The shard takes no new streams. Those that it has stay, and so do their writers.
  absl::Status Drain(size_t shard, bool draining = true, Timeout timeout = {}) const;

 private:
  std::shared_ptr<Session> session_;
};

}  // namespace replayring::client
