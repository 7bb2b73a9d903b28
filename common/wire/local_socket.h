#pragma once

// What the daemon and its clients share of the handshake that ShareMemoryResponse describes.

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <string>

#include "common/base/descriptor.h"

namespace replayring {

// Calls `operation`, bind or connect, with an abstract name, which leaves nothing behind.
template <typename Operation>
bool AtLocalSocket(Operation operation, const Descriptor& socket, const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size =
      ("replayring-" + name).copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return operation(socket.get(), reinterpret_cast<const sockaddr*>(&address),
                   offsetof(sockaddr_un, sun_path) + 1 + size) == 0;
}

}  // namespace replayring
