#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/rpc/daemon.h"

namespace replayring {

// The gRPC server: ReplayService, health and reflection.
class Server {
 public:
  struct Options {
    std::vector<std::string> listen;
    // Allows addresses that other machines can reach.
    bool allow_insecure = false;
  };

  // `daemon` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const Options& options, Daemon& daemon);

  // Refuses new calls, ends those that wait, and gives replies a moment to get out.
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // Until this, health says that the daemon is alive but not ready.
  void SetReady();

  // One for each listener, with its real port.
  const std::vector<std::string>& addresses() const { return addresses_; }

 private:
  struct Grpc;

  explicit Server(Daemon& daemon);

  Daemon& daemon_;
  std::unique_ptr<Grpc> grpc_;
  std::vector<std::string> addresses_;
};

}  // namespace replayring
