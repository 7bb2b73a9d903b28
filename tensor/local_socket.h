#pragma once

// What the daemon and its clients share of the handshake that ShareMemoryResponse describes.

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <string>
#include <utility>

namespace replayring {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }

 private:
  int number_;
};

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
