#include "client/cpp/prefetcher.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"

namespace replayring::client {
namespace {

constexpr size_t kMaxRequests = 64;

}  // namespace

Prefetcher::Prefetcher(Fetch fetch, std::function<bool()> may_pipeline, size_t ahead,
                       absl::Duration timeout, Release release)
    : fetch_(std::move(fetch)),
      may_pipeline_(std::move(may_pipeline)),
      release_(std::move(release)),
      ahead_(std::max<size_t>(ahead, 1)),
      timeout_(timeout),
      cancellers_(std::min(ahead_, kMaxRequests)),
      obstacle_(Error(Reason::kTimeout, "timed out waiting for a batch")),
      thread_(&Prefetcher::Lead, this) {}

Prefetcher::~Prefetcher() {
  for (Canceller& canceller : cancellers_) canceller.Cancel();
  {
    const MutexLock lock(mutex_);
    room_.NotifyAll();
  }
  thread_.join();
  std::string unused;
  for (const Batch& batch : ready_) unused += batch.receipt;
  if (release_) release_(unused);
}

void Prefetcher::Lead() {
  std::vector<std::jthread> helpers;
  const auto run = [this](Canceller& canceller) {
    while (FetchOne(canceller)) {
    }
  };
  if (!FetchOne(cancellers_[0])) return;
  if (cancellers_.size() > 1 && may_pipeline_()) {
    for (size_t i = 1; i < cancellers_.size(); ++i)
      helpers.emplace_back(run, std::ref(cancellers_[i]));
  }
  run(cancellers_[0]);
}

bool Prefetcher::FetchOne(Canceller& canceller) {
  // The caller's timeout runs only while it waits. Short attempts tell it what it waited for.
  const absl::Duration attempt = std::clamp(timeout_ / 2, absl::Milliseconds(50), absl::Seconds(5));
  const MutexLock lock(mutex_);
  while (failure_.ok() && !canceller.cancelled()) {
    if (ready_.size() + on_their_way_ >= ahead_) {
      room_.Wait(mutex_);
      continue;
    }
    ++on_their_way_;
    mutex_.Unlock();
    absl::StatusOr<Batch> batch = fetch_(absl::Now() + attempt, &canceller);
    mutex_.Lock();
    --on_their_way_;
    arrived_.NotifyAll();
    if (batch.ok()) {
      ready_.push_back(*std::move(batch));
      return true;
    }
    const bool may_pass = absl::IsDeadlineExceeded(batch.status()) || IsTransient(batch.status());
    (may_pass ? obstacle_ : failure_) = batch.status();
  }
  return false;
}

absl::StatusOr<Batch> Prefetcher::Next(Timeout timeout) {
  const CondVar::TimePoint deadline = ToTimePoint(absl::Now() + timeout.value_or(timeout_));
  const MutexLock lock(mutex_);
  while (ready_.empty()) {
    if (on_their_way_ == 0) RR_RETURN_IF_ERROR(failure_);
    if (!arrived_.Wait(mutex_, deadline) && ready_.empty()) return obstacle_;
  }
  Batch batch = std::move(ready_.front());
  ready_.pop_front();
  room_.NotifyOne();
  return batch;
}

}  // namespace replayring::client
