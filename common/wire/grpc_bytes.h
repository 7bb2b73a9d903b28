#pragma once

// Ropes to and from gRPC's buffers, for the daemon's transport/ and for the C++ client.

#include <grpcpp/support/byte_buffer.h>

#include "common/base/rope.h"

namespace replayring {

// Large pieces are shared with gRPC, which holds their owners until it has sent them.
grpc::ByteBuffer ToByteBuffer(const Rope& rope);

// Shares the buffer's slices. Any piece of the result keeps all of them alive, and metered.
Rope ToRope(const grpc::ByteBuffer& buffer);

}  // namespace replayring
