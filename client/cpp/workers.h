#pragma once

#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <set>
#include <vector>

#include "client/cpp/connection.h"

namespace replayring::client {

// Runs each job at once, on an idle thread or else a new one. A thread ends after a second without
// a job, so that an idle client has none. Thread-safe.
//
// gRPC's callback API would need no threads of ours, but in 1.51 its threads sleep for 100 ms after
// each idle second, and replies wait for them.
class Workers {
 public:
  Workers() = default;
  // Cancels the jobs, and waits for them.
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  // `canceller` must make the job end soon.
  void Run(std::function<void()> job, std::shared_ptr<Canceller> canceller);

 private:
  void Work();

  Mutex mutex_;
  CondVar changed_;
  std::deque<std::pair<std::function<void()>, std::shared_ptr<Canceller>>> jobs_
      ABSL_GUARDED_BY(mutex_);
  std::set<std::shared_ptr<Canceller>> unfinished_ ABSL_GUARDED_BY(mutex_);
  // One for each thread, and how many of them still take jobs.
  std::vector<std::future<void>> threads_;
  size_t working_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace replayring::client
