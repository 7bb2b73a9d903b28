#pragma once

// The channel to one daemon. This is the client's only contact with gRPC.

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/options.h"
#include "common/base/errors.h"
#include "common/base/mutex.h"
#include "common/wire/envelope.h"

namespace replayring::client {

// Whether the call may succeed if it is simply made again after a pause.
bool IsTransient(const absl::Status& status);

// Whether the daemon could not be reached, did not answer, or is starting or stopping.
bool IsAbsence(const absl::Status& status);
// The error of a daemon that does not answer.
absl::Status Silence(const std::string& address);

// The pauses between retries.
class Backoff {
 public:
  absl::Duration Next();

 private:
  absl::Duration pause_ = absl::Milliseconds(10);
};

CondVar::TimePoint ToTimePoint(absl::Time deadline);

// Lets another thread end the calls that are made with it. Thread-safe.
class Canceller {
 public:
  void Cancel();
  bool cancelled() const;
  // `cancel` ends the call in progress, and is null between calls.
  void Watch(std::function<void()> cancel);

 private:
  mutable Mutex mutex_;
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
  std::function<void()> cancel_ ABSL_GUARDED_BY(mutex_);
};

// One thread may send while another receives.
class WriteCall {
 public:
  virtual ~WriteCall() = default;
  // False once the call is over.
  virtual bool Send(const Rope& message) = 0;
  virtual void StopSending() = 0;
  virtual std::optional<Rope> Receive() = 0;
  // For when Receive has returned nothing and no Send is in progress.
  virtual absl::Status Finish() = 0;
};

struct CallOptions {
  absl::Time deadline;
  // The number of the request's `timeout_seconds`, if it has one.
  int timeout_field = 0;
  Canceller* canceller = nullptr;
  // A call with a canceller has no gRPC deadline, so that no reply is cut off, unless this is set.
  bool must_end = false;
  // If false, NO_ROOM is the call's error at once.
  bool waits_for_room = true;

  bool Retries(const absl::Status& status) const {
    return IsTransient(status) && (waits_for_room || ReasonOf(status) != Reason::kNoRoom);
  }
};

// Thread-safe.
class Connection {
 public:
  Connection(std::string address, const ClientOptions& options);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  const std::string& address() const { return address_; }

  // Tells the daemon, with each call, which of how many shards we take it for.
  void Place(size_t index, size_t count);

  // Retries until the deadline while the daemon is away or out of room.
  absl::StatusOr<Rope> Call(const char* method, const Rope& request, const CallOptions& options);
  // Does not wait for a daemon that is away.
  absl::StatusOr<Rope> Attempt(const char* method, const Rope& request, const CallOptions& options);
  // The time to allow for a call's bytes, beyond the daemon's work.
  absl::Duration Grace(size_t request_bytes) const;

  // The pause before a retry. gRPC makes progress in connecting only while a thread waits for it.
  void Pause(absl::Duration duration);

  // `canceller` and the connection must outlive the call.
  absl::StatusOr<std::unique_ptr<WriteCall>> StartWrite(Canceller& canceller);

  // What fan-outs have learnt of whether this daemon, as one of several shards, can be reached.
  struct Presence {
    // The last call to it failed to reach it, or was left unanswered.
    std::atomic<bool> away = false;
    // Calls that their fan-outs gave up waiting for. Until they end, later ones skip this shard.
    std::atomic<int> overdue = 0;
    std::atomic<bool> reconnecting = false;
  };
  Presence& presence() { return presence_; }

 private:
  class Grpc;

  absl::StatusOr<Rope> Send(const char* method, Rope request, const CallOptions& options,
                            bool& has_new_token);

  const std::string address_;
  const std::unique_ptr<Grpc> grpc_;
  Presence presence_;
  // In bytes. Deadlines allow for the time that another reply of this size would take.
  std::atomic<size_t> largest_reply_ = 0;
};

}  // namespace replayring::client
