#pragma once

#include <grpcpp/server_builder.h>

#include <memory>
#include <thread>
#include <vector>

#include "server/service/connection_limit.h"
#include "server/transport/listen_address.h"

namespace replayring {

// Accepts the connections of a gRPC server. gRPC's own listener would take every descriptor, and in
// some releases then stop accepting for good.
class Acceptor {
 public:
  Acceptor(std::vector<ListenAddress> addresses, grpc::ServerBuilder& builder,
           std::shared_ptr<grpc::ServerCredentials> credentials);
  ~Acceptor();
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;

  const std::vector<ListenAddress>& addresses() const { return addresses_; }

  // Once the builder's server has started. `limit` must outlive this.
  void Start(ConnectionLimit& limit, ConnectionLimit::Purpose purpose);

 private:
  void Run(ConnectionLimit& limit, ConnectionLimit::Purpose purpose);

  const std::vector<ListenAddress> addresses_;
  const std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> server_;
  const Descriptor stop_;
  std::thread thread_;
};

}  // namespace replayring
