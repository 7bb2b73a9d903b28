#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/descriptor.h"

namespace replayring {

// The listening sockets of HOST:PORT or unix:PATH. A host may stand for several addresses.
class ListenAddress {
 public:
  static absl::StatusOr<ListenAddress> Bind(const std::string& text);

  ListenAddress(ListenAddress&&) = default;
  // Removes the file of a Unix socket.
  ~ListenAddress();

  // What clients connect to, with the real port.
  const std::string& text() const { return text_; }
  bool is_unix() const { return !path_.empty(); }
  // Whether only this machine can reach it.
  bool is_local() const { return is_local_; }
  // Non-blocking, and already listening.
  const std::vector<Descriptor>& sockets() const { return sockets_; }

 private:
  ListenAddress() = default;
  absl::Status BindUnix(const std::string& path);
  absl::Status BindTcp();

  std::string text_;
  std::string path_;
  bool is_local_ = true;
  std::vector<Descriptor> sockets_;
};

}  // namespace replayring
