#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/call.h"
#include "client/cpp/lent_buffer.h"
#include "common/base/limits.h"

namespace replayring::client {

// One connection of a daemon's local channel, which docs/protocol.md describes. One thread may send
// while another receives.
class LocalStream {
 public:
  using Invitation = std::shared_ptr<const v1::OpenLocalChannelResponse>;
  struct Reply {
    absl::StatusOr<Rope> message;
    bool is_last;
  };
  // While it exists, the canceller breaks the stream.
  class Watch {
   public:
    Watch(LocalStream& stream, Canceller* canceller);
    ~Watch();
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;

   private:
    Canceller* canceller_;
  };

  // Null if the daemon that gave the invitation is not there. An error if time ran out, or the call
  // was cancelled. `address` is for errors, and must outlive the stream.
  static absl::StatusOr<std::unique_ptr<LocalStream>> Connect(const std::string& address,
                                                              Invitation invitation,
                                                              const CallTerms& terms);

  const Invitation& invitation() const { return invitation_; }
  // Between calls: whether the connection has ended, as it does when the daemon stops.
  bool HasEnded() const;

  // False if a request of this size needs a buffer, and none can be lent.
  bool MakeRoomFor(size_t request_bytes);
  // A unary call, for which room has been made.
  absl::StatusOr<Rope> Call(const char* method, const Rope& request, const CallTerms& terms);

  // These two also send the token and the place if those have changed. A failure ends the stream.
  absl::Status Send(const char* name, const Rope& body, const CallTerms& terms);
  absl::Status Send(const char* name, const LentRequest& body, const CallTerms& terms);
  // The last one has the error of a stream that has failed.
  Reply Receive(const CallTerms& terms, size_t max_bytes = kMaxMessageBytes);
  void StopSending();
  // Ends the stream, and what other threads are doing on it.
  void Break();

 private:
  LocalStream(const std::string& address, Invitation invitation);

  std::string ChangedHeaders(const CallTerms& terms);
  absl::Status SendAll(absl::string_view frames, const CallTerms& terms);
  absl::Status ReceiveAll(char* out, size_t size, const CallTerms& terms);
  // After a send or a recv that moved no bytes and returned `result`: waits until another may.
  absl::Status Await(ssize_t result, int16_t event, const CallTerms& terms);

  const std::string& address_;
  const Invitation invitation_;
  const Descriptor socket_;
  std::atomic<bool> is_broken_ = false;
  // What the daemon has been sent.
  std::string token_;
  std::string place_;
  // It ends with the stream, since the daemon may still be reading the request of a broken one.
  std::unique_ptr<LentBuffer> requests_;
};

}  // namespace replayring::client
