#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "server/service/methods.h"
#include "server/transport/grpc_call.h"

namespace replayring {

// Serves a unary call, and empties `request`.
grpc::ServerUnaryReactor* StartUnary(const UnaryMethod& method, const GrpcCall& call,
                                     grpc::ByteBuffer& request, grpc::ByteBuffer& response);

}  // namespace replayring
