// The RPCs that invite a client on the daemon's host to bypass gRPC.

#include "common/wire/envelope.h"
#include "server/service/handlers.h"
#include "server/service/shared_buffers.h"

namespace replayring {

Attempt<Answer> Serve(const v1::ShareMemoryRequest& /*request*/, CallContext& context) {
  const SharedBuffers* buffers = context.daemon.shared_buffers;
  return buffers != nullptr ? Reply{Seal(buffers->invitation())} : Reply();
}

Attempt<Answer> Serve(const v1::OpenLocalChannelRequest& /*request*/, CallContext& context) {
  v1::OpenLocalChannelResponse invitation = context.daemon.local_tickets.Issue();
  if (const SharedBuffers* buffers = context.daemon.shared_buffers)
    *invitation.mutable_buffers() = buffers->invitation();
  return Reply{Seal(invitation)};
}

}  // namespace replayring
