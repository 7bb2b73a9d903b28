#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <thread>

#include "absl/status/statusor.h"
#include "client/cpp/batch.h"
#include "client/cpp/connection.h"
#include "client/cpp/timeout.h"

namespace replayring::client {

// Samples ahead on a thread. Get one from Table::Batches. It holds at most `ahead` batches,
// counting the one on its way, and discards them when it is destroyed. Thread-safe.
class Prefetcher {
 public:
  using Fetch = std::function<absl::StatusOr<Batch>(absl::Time deadline, Canceller* canceller)>;

  Prefetcher(Fetch fetch, size_t ahead, absl::Duration timeout);
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  // An error comes after the batches that were fetched before it. After a timeout it can be called
  // again.
  absl::StatusOr<Batch> Next(Timeout timeout = {});

 private:
  void Run();

  const Fetch fetch_;
  const size_t ahead_;
  const absl::Duration timeout_;
  Canceller canceller_;
  Mutex mutex_;
  CondVar changed_;
  std::deque<Batch> ready_ ABSL_GUARDED_BY(mutex_);
  // What the last attempt waited for, and an error that waiting will not cure.
  absl::Status obstacle_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace replayring::client
