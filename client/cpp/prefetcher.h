#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/batch.h"
#include "client/cpp/connection.h"
#include "client/cpp/timeout.h"

namespace replayring::client {

// Samples ahead on a thread. Get one from View::Batches. It holds at most `ahead` batches,
// counting those on their way, and discards them when it is destroyed. Thread-safe.
class Prefetcher {
 public:
  using Fetch = std::function<absl::StatusOr<Batch>(absl::Time deadline, Canceller* canceller)>;

  using Release = std::function<void(const std::string& receipt)>;

  // After the first batch, `may_pipeline` says whether to have several on their way at once.
  // `release` gets the leases of the batches that it discards.
  Prefetcher(Fetch fetch, std::function<bool()> may_pipeline, size_t ahead, absl::Duration timeout,
             Release release = {});
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  // An error comes after the batches that were fetched before it. After a timeout it can be called
  // again.
  absl::StatusOr<Batch> Next(Timeout timeout = {});

 private:
  void Lead();
  // False once there is nothing more to fetch.
  bool FetchOne(Canceller& canceller);

  const Fetch fetch_;
  const std::function<bool()> may_pipeline_;
  const Release release_;
  const size_t ahead_;
  const absl::Duration timeout_;
  // One for each thread.
  std::vector<Canceller> cancellers_;
  Mutex mutex_;
  CondVar room_;
  CondVar arrived_;
  size_t on_their_way_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<Batch> ready_ ABSL_GUARDED_BY(mutex_);
  // What the last attempt waited for, and an error that waiting will not cure.
  absl::Status obstacle_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace replayring::client
