#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "server/service/methods.h"
#include "server/transport/gate.h"

namespace replayring {

// Serves a unary call: at once if it can, and otherwise from a reactor that waits.
grpc::ServerUnaryReactor* StartUnary(const UnaryMethod& method, const Gate::Pass& pass,
                                     const grpc::ByteBuffer& request, grpc::ByteBuffer& response);

}  // namespace replayring
