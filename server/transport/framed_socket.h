#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/descriptor.h"
#include "common/base/metered.h"
#include "common/base/rope.h"
#include "common/wire/local_frames.h"

namespace replayring {

// The daemon's end of a local connection: frames in and out of a socket that never blocks. Not
// thread-safe.
class FramedSocket {
 public:
  struct Request {
    // Both are valid until the next call of Next or Shrink.
    absl::string_view name;
    absl::string_view body;
    bool is_lent;
  };

  explicit FramedSocket(Descriptor socket) : socket_(std::move(socket)) {}

  int number() const { return socket_.get(); }
  // The process at the other end, for the log.
  std::string DescribePeer() const;

  // Call it when the system says that bytes have come, or that no more will.
  void NoteReadable(bool has_hung_up) {
    may_be_readable_ = !has_ended_;
    has_hung_up_ = has_hung_up_ || has_hung_up;
  }
  bool has_hung_up() const { return has_hung_up_; }
  // Asks the system now. Any thread may call this one.
  bool PollHungUp() const;
  // Nothing until a whole frame has come. An error for bytes that are no frame.
  absl::StatusOr<std::optional<Request>> Next();
  // Whether Next may have a frame without any more bytes coming.
  bool may_have_more() const {
    return may_be_readable_ || (taken_ < input_.size() && !lacks_bytes_);
  }
  // Whether Next has met the end of the input.
  bool has_ended() const { return has_ended_; }
  // Reads some bytes, and forgets them.
  void Discard();
  // Frees the input if all of it has been taken.
  void Shrink();

  // Adds a reply behind those that have yet to be sent.
  void Queue(ReplyFrame frame, const Rope& body);
  // Sends what the socket takes. Returns false if the other end has gone.
  bool Flush();
  bool has_output() const { return output_.size() > 0; }

 private:
  void Read();

  Descriptor socket_;
  // The frames in it before `taken_` have been returned. It is empty while the connection is idle.
  std::string input_;
  size_t taken_ = 0;
  Metered metered_;
  bool may_be_readable_ = true;
  bool lacks_bytes_ = false;
  bool has_hung_up_ = false;
  bool has_ended_ = false;
  Rope output_;
  // How much of it has gone: whole pieces, and bytes of the next.
  size_t pieces_sent_ = 0;
  size_t bytes_sent_ = 0;
};

}  // namespace replayring
