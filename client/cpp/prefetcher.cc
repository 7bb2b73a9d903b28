#include "client/cpp/prefetcher.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"

namespace replayring::client {

Prefetcher::Prefetcher(Fetch fetch, size_t ahead, absl::Duration timeout)
    : fetch_(std::move(fetch)),
      ahead_(std::max<size_t>(ahead, 1)),
      timeout_(timeout),
      obstacle_(Error(Reason::kTimeout, "timed out waiting for a batch")),
      thread_(&Prefetcher::Run, this) {}

Prefetcher::~Prefetcher() {
  canceller_.Cancel();
  {
    const MutexLock lock(mutex_);
    changed_.NotifyAll();
  }
  thread_.join();
}

void Prefetcher::Run() {
  // The caller's timeout runs only while it waits. Short attempts tell it what it waited for.
  const absl::Duration attempt = std::clamp(timeout_ / 2, absl::Milliseconds(50), absl::Seconds(5));
  const MutexLock lock(mutex_);
  while (failure_.ok() && !canceller_.cancelled()) {
    if (ready_.size() >= ahead_) {
      changed_.Wait(mutex_);
      continue;
    }
    mutex_.Unlock();
    absl::StatusOr<Batch> batch = fetch_(absl::Now() + attempt, &canceller_);
    mutex_.Lock();
    if (batch.ok()) {
      ready_.push_back(*std::move(batch));
    } else if (absl::IsDeadlineExceeded(batch.status()) || IsTransient(batch.status())) {
      obstacle_ = batch.status();
    } else {
      failure_ = batch.status();
    }
    changed_.NotifyAll();
  }
}

absl::StatusOr<Batch> Prefetcher::Next(Timeout timeout) {
  const CondVar::TimePoint deadline = ToTimePoint(absl::Now() + timeout.value_or(timeout_));
  const MutexLock lock(mutex_);
  while (ready_.empty()) {
    RR_RETURN_IF_ERROR(failure_);
    if (!changed_.Wait(mutex_, deadline) && ready_.empty()) return obstacle_;
  }
  Batch batch = std::move(ready_.front());
  ready_.pop_front();
  changed_.NotifyAll();
  return batch;
}

}  // namespace replayring::client
