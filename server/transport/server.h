#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/service/daemon.h"
#include "server/transport/certificates.h"

namespace replayring {

class Relay;

// The gRPC server: ReplayService, health and reflection. It also owns the metrics' HTTP server, and
// the local channel.
class Server {
 public:
  struct Options {
    std::vector<std::string> listen;
    // For health alone, without TLS or tokens.
    std::optional<std::string> health_listen;
    std::optional<std::string> metrics_listen;
    // Null for no TLS. They must outlive the server.
    const Certificates* certificates = nullptr;
    // Allows addresses that other machines can reach.
    bool may_be_public = false;
    // For a gateway, whose daemon has no tables. It must outlive the server.
    Relay* relay = nullptr;
  };

  // `daemon` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const Options& options, Daemon& daemon);

  // Refuses new calls, ends those that wait, and gives replies a moment to get out.
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // Until this, health says that the daemon is alive but not ready.
  void SetReady();
  // Brings the named health services and gRPC's quota up to date. Call it every second or so.
  void Refresh();

  // Whether other machines can reach ReplayService.
  bool is_public() const { return is_public_; }
  // Such as "listening on ADDR", one for each listener, with its real port.
  const std::vector<std::string>& announcements() const { return announcements_; }

 private:
  struct Grpc;

  explicit Server(Daemon& daemon);

  absl::Status StartService(const Options& options);
  absl::Status StartHealth(const Options& options);

  Daemon& daemon_;
  std::unique_ptr<Grpc> grpc_;
  std::vector<std::string> announcements_;
  bool is_public_ = false;
};

}  // namespace replayring
