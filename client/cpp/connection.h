#pragma once

// The calls to one daemon: their retries, timeouts and tokens, and the choice of a transport.

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/call.h"
#include "client/cpp/options.h"
#include "common/base/errors.h"
#include "common/base/mutex.h"
#include "common/wire/envelope.h"

namespace replayring::client {

class GrpcChannel;
class LocalChannel;
class SharedMemory;
class Token;

// The pauses between retries.
class Backoff {
 public:
  absl::Duration Next();

 private:
  absl::Duration pause_ = absl::Milliseconds(10);
};

CondVar::TimePoint ToTimePoint(absl::Time deadline);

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
  class Write;

  absl::StatusOr<CallTerms> TermsOf(const CallOptions& options);
  // Makes the call again if it is refused for a token that has been replaced since.
  absl::StatusOr<Rope> Send(const char* method, const Rope& request, const CallOptions& options);
  absl::StatusOr<Rope> Carry(const char* method, Rope request, const CallOptions& options,
                             CallTerms terms);
  absl::Time GiveUpTime(const CallOptions& options, size_t request_bytes) const;
  bool HasNewToken(const std::string& used, const absl::Status& outcome);
  absl::Status Diagnose(const absl::Status& status);

  const std::string address_;
  const bool has_tls_;
  const std::unique_ptr<Token> token_;
  const std::unique_ptr<GrpcChannel> grpc_;
  // Both are null without ClientOptions::shared_memory.
  const std::unique_ptr<LocalChannel> local_;
  const std::unique_ptr<SharedMemory> shared_memory_;
  std::atomic<bool> has_answered_ = false;
  Mutex mutex_;
  std::string place_ ABSL_GUARDED_BY(mutex_);
  Presence presence_;
  // In bytes. Deadlines allow for the time that another reply of this size would take.
  std::atomic<size_t> largest_reply_ = 0;
};

}  // namespace replayring::client
