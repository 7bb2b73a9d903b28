#pragma once

// gRPC with nothing behind it: the floor for anything that is served through it.

#include <cstddef>
#include <memory>
#include <string>

namespace replayring::bench {

// Prints its address, and serves until standard input closes. "/bare/Get" takes a size in decimal
// and returns that many bytes, which it does not copy. "/bare/Put" takes a stream, and drops it.
void ServeBare();

class BareClient {
 public:
  explicit BareClient(const std::string& address);
  ~BareClient();
  BareClient(const BareClient&) = delete;
  BareClient& operator=(const BareClient&) = delete;

  void Get(size_t bytes);
  // Returns once the server has them all.
  void Put(size_t message_bytes, size_t messages);

 private:
  struct Channel;
  std::unique_ptr<Channel> channel_;
};

}  // namespace replayring::bench
