#include "server/transport/acceptor.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <utility>

namespace replayring {

Acceptor::Acceptor(std::vector<ListenAddress> addresses, grpc::ServerBuilder& builder,
                   std::shared_ptr<grpc::ServerCredentials> credentials)
    : addresses_(std::move(addresses)),
      server_(builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
          std::move(credentials))),
      stop_(eventfd(0, EFD_CLOEXEC)) {}

Acceptor::~Acceptor() {
  eventfd_write(stop_.get(), 1);
  if (thread_.joinable()) thread_.join();
}

void Acceptor::Start(ConnectionLimit& limit, ConnectionLimit::Purpose purpose) {
  thread_ = std::thread(&Acceptor::Run, this, std::ref(limit), purpose);
}

void Acceptor::Run(ConnectionLimit& limit, ConnectionLimit::Purpose purpose) {
  std::vector<const Descriptor*> listeners;
  std::vector<pollfd> sources;
  for (const ListenAddress& address : addresses_) {
    for (const Descriptor& socket : address.sockets()) {
      listeners.push_back(&socket);
      sources.push_back({socket.get(), POLLIN});
    }
  }
  sources.push_back({stop_.get(), POLLIN});
  while (sources.back().revents == 0) {
    poll(sources.data(), sources.size(), -1);
    for (size_t i = 0; i < listeners.size(); ++i) {
      if (sources[i].revents == 0) continue;
      Descriptor connection = limit.Accept(*listeners[i], purpose);
      if (connection.get() < 0) continue;
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
      parameters.listener_fd = listeners[i]->get();
      parameters.fd = connection.Release();
      server_->HandleNewConnection(&parameters);
    }
  }
}

}  // namespace replayring
