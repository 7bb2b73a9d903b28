#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "client/cpp/local_stream.h"

namespace replayring::client {

// A Write call over the local channel. Large chunks pass through a ring in a lent buffer, so none
// of them may be `quiet`: only a response frees its place.
class LocalWrite final : public WriteCall {
 public:
  // If a buffer cannot be lent, it calls `on_no_buffer` and stops sending, so that the writer calls
  // again.
  LocalWrite(std::unique_ptr<LocalStream> stream, CallTerms terms,
             std::function<void()> on_no_buffer);

  bool Send(const Rope& message) override;
  void StopSending() override { stream_->StopSending(); }
  std::optional<Rope> Receive() override;
  absl::Status Finish() override { return outcome_; }

 private:
  struct Place {
    uint64_t sequence;
    size_t offset;
    size_t end;
  };

  // These two return nothing if the call is over, or cannot go on.
  std::optional<LentRequest> PutChunk(const Rope& message, uint64_t sequence);
  std::optional<LentRequest> PutOther(const Rope& message);
  // The offset of `size` bytes of the ring that the daemon will not read. 0 if it reads none at
  // all.
  std::optional<size_t> AwaitPlace(size_t size);
  std::unique_ptr<LentBuffer> Lend(size_t size);

  // The daemon must find the buffers for as long as the stream lasts, so they come first.
  std::unique_ptr<LentBuffer> ring_;
  // A large `open` or `schema` has one of its own, since no response says when it has been read.
  std::vector<std::unique_ptr<LentBuffer>> others_;
  const std::unique_ptr<LocalStream> stream_;
  const CallTerms terms_;
  const LocalStream::Watch watch_;
  const std::function<void()> on_no_buffer_;
  absl::Status outcome_;

  Mutex mutex_;
  CondVar freed_;
  // The chunks in the ring that have not been accepted, oldest first.
  std::deque<Place> places_ ABSL_GUARDED_BY(mutex_);
  bool is_over_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace replayring::client
