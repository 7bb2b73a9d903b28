#pragma once

// The C++ client. Nothing in its headers names gRPC. An error's Reason, from ReasonOf, is one of
// those in service.proto.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/table.h"

namespace replayring::client {

struct ClientOptions {
  std::string token;
  // The default for every wait. A call keeps trying for this long while the daemon is away.
  absl::Duration timeout = absl::Seconds(60);
};

struct Parameters {
  int64_t version;
  TensorDict values;
};

// It connects on first use, and reconnects by itself. It is thread-safe, and cheap to copy. Its
// tables and writers may outlive it.
class Client {
 public:
  // `address` is HOST:PORT or unix:PATH.
  explicit Client(const std::string& address, const ClientOptions& options = {});

  // Returns the table that exists, if it has the same options. `example` is one record, which gives
  // the schema; by default the first write does.
  absl::StatusOr<Table> CreateTable(const std::string& name, const v1::TableOptions& options,
                                    const std::optional<TensorDict>& example = {}) const;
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

 private:
  std::shared_ptr<Session> session_;
};

}  // namespace replayring::client
