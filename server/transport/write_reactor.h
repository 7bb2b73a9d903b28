#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "server/transport/grpc_call.h"

namespace replayring {

using BytesReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// Serves a Write call.
BytesReactor* StartWriteCall(const GrpcCall& call);

}  // namespace replayring
