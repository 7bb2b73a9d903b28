#include "client/cpp/update_queue.h"

#include <utility>

#include "client/cpp/connection.h"

namespace replayring::client {
namespace {

constexpr size_t kMaxQueuedBytes = size_t{64} << 20;
constexpr size_t kMaxJobs = 1024;

absl::Status TimedOut() {
  return Error(Reason::kTimeout, "timed out waiting for earlier updates to be applied");
}

}  // namespace

UpdateQueue::~UpdateQueue() {
  if (thread_.joinable()) thread_.join();
}

bool UpdateQueue::HasRoom(size_t bytes) const {
  return jobs_.empty() || (bytes_ + bytes <= kMaxQueuedBytes && jobs_.size() < kMaxJobs);
}

absl::StatusOr<UpdateQueue::Result> UpdateQueue::Submit(Send send, size_t bytes,
                                                        absl::Time deadline) {
  const MutexLock lock(mutex_);
  while (!HasRoom(bytes)) {
    if (!changed_.Wait(mutex_, ToTimePoint(deadline))) return TimedOut();
  }
  RR_RETURN_IF_ERROR(std::exchange(failure_, {}));
  if (jobs_.empty()) {
    // The last thread let go of the lock for good when it took the last job off the queue.
    if (thread_.joinable()) thread_.join();
    thread_ = std::thread(&UpdateQueue::Run, this);
  }
  jobs_.push_back({std::move(send), bytes, {}});
  bytes_ += bytes;
  return jobs_.back().result.get_future();
}

absl::Status UpdateQueue::Flush(absl::Time deadline) {
  const MutexLock lock(mutex_);
  for (const uint64_t last = done_ + jobs_.size(); done_ < last;) {
    if (!changed_.Wait(mutex_, ToTimePoint(deadline))) return TimedOut();
  }
  return std::exchange(failure_, {});
}

void UpdateQueue::Run() {
  const MutexLock lock(mutex_);
  while (!jobs_.empty()) {
    Job& job = jobs_.front();
    mutex_.Unlock();
    absl::StatusOr<Outcomes> outcomes = job.send();
    mutex_.Lock();
    failure_.Update(outcomes.status());
    job.result.set_value(std::move(outcomes));
    bytes_ -= job.bytes;
    jobs_.pop_front();
    ++done_;
    changed_.NotifyAll();
  }
}

}  // namespace replayring::client
