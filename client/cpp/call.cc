#include "client/cpp/call.h"

#include <utility>

#include "common/base/errors.h"

namespace replayring::client {

absl::Status Unreachable(const std::string& address, absl::string_view why) {
  return absl::UnavailableError(absl::StrCat("the daemon at ", address, " is unavailable: ", why));
}

absl::Status Silence(const std::string& address) {
  return absl::DeadlineExceededError(
      absl::StrCat("timed out waiting for the daemon at ", address, " to answer"));
}

bool IsAbsence(const absl::Status& status) {
  return absl::IsUnavailable(status) || (absl::IsDeadlineExceeded(status) && !ReasonOf(status));
}

bool IsTransient(const absl::Status& status) {
  // With no reason, it is gRPC in the daemon that ran out of memory.
  return absl::IsUnavailable(status) ||
         (absl::IsResourceExhausted(status) && ReasonOf(status) != Reason::kTooMany);
}

void Canceller::Cancel() {
  const MutexLock lock(mutex_);
  cancelled_ = true;
  if (cancel_) cancel_();
}

bool Canceller::cancelled() const {
  const MutexLock lock(mutex_);
  return cancelled_;
}

void Canceller::Watch(std::function<void()> cancel) {
  const MutexLock lock(mutex_);
  cancel_ = std::move(cancel);
  if (cancel_ && cancelled_) cancel_();
}

}  // namespace replayring::client
