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
#include "tensor/envelope.h"
#include "tensor/errors.h"
#include "tensor/mutex.h"

namespace replayring::client {

// Whether the call may succeed if it is simply made again after a pause.
bool IsTransient(const absl::Status& status);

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
};

// Thread-safe.
class Connection {
 public:
  Connection(const std::string& address, const std::string& token);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  const std::string& address() const { return address_; }

  // Retries until the deadline while the daemon is away or out of room. It parses the reply into
  // `response`, and returns the reply's `data`.
  absl::StatusOr<Rope> Call(const char* method, const Rope& request,
                            google::protobuf::MessageLite& response, const CallOptions& options);

  // The pause before a retry. gRPC makes progress in connecting only while a thread waits for it.
  void Pause(absl::Duration duration);

  // `canceller` must outlive the call.
  std::unique_ptr<WriteCall> StartWrite(Canceller& canceller);

 private:
  struct Grpc;

  absl::StatusOr<Rope> Attempt(const char* method, Rope request, const CallOptions& options);

  std::string address_;
  std::unique_ptr<Grpc> grpc_;
  // To allow time for the next.
  std::atomic<size_t> largest_reply_ = 0;
};

}  // namespace replayring::client
