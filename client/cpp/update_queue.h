#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/batch.h"
#include "common/base/mutex.h"

namespace replayring::client {

// Sends a client's background updates one at a time, in the order in which they were made.
// Thread-safe. Submit and Flush also return, once, the first failure since the last time.
class UpdateQueue {
 public:
  using Send = std::function<absl::StatusOr<Outcomes>()>;
  using Result = std::future<absl::StatusOr<Outcomes>>;

  UpdateQueue() = default;
  // Sends what is left.
  ~UpdateQueue();
  UpdateQueue(const UpdateQueue&) = delete;
  UpdateQueue& operator=(const UpdateQueue&) = delete;

  absl::StatusOr<Result> Submit(Send send, size_t bytes, absl::Time deadline);
  absl::Status Flush(absl::Time deadline);

 private:
  struct Job {
    Send send;
    size_t bytes;
    std::promise<absl::StatusOr<Outcomes>> result;
  };

  void Run();
  bool HasRoom(size_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  CondVar changed_;
  // The front one stays while it is being sent.
  std::deque<Job> jobs_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t done_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  // It runs only while there are jobs, so that an idle client has no thread.
  std::thread thread_;
};

}  // namespace replayring::client
