#pragma once

#include "server/transport/unary_reactor.h"
#include "server/transport/write_reactor.h"

namespace replayring {

// Answers a Server's calls in place of the daemon's handlers. It admits them by itself.
class Relay {
 public:
  virtual ~Relay() = default;

  virtual grpc::ServerUnaryReactor* StartUnary(const UnaryMethod& method, const GrpcCall& call,
                                               grpc::ByteBuffer& request,
                                               grpc::ByteBuffer& response) = 0;
  virtual BytesReactor* StartWrite(const GrpcCall& call) = 0;
};

}  // namespace replayring
