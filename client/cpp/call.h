#pragma once

// What a call to one daemon is made of, over gRPC or the local channel.

#include <functional>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/base/mutex.h"
#include "common/base/rope.h"

namespace replayring::client {

// Whether the call may succeed if it is simply made again after a pause.
bool IsTransient(const absl::Status& status);

// Whether the daemon could not be reached, did not answer, or is starting or stopping.
bool IsAbsence(const absl::Status& status);
// The error of a daemon that does not answer.
absl::Status Silence(const std::string& address);
// The error of one that cannot be reached.
absl::Status Unreachable(const std::string& address, absl::string_view why);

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

// What a transport is told for one call.
struct CallTerms {
  // Empty if there is none.
  std::string token;
  // Which of how many shards we take the daemon for.
  std::string place;
  // When the call ends with Silence.
  absl::Time give_up_at = absl::InfiniteFuture();
  Canceller* canceller = nullptr;
};

}  // namespace replayring::client
