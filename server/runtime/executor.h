#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "common/base/mutex.h"

namespace replayring {

// A few threads that run tasks in order of arrival, now or at a given time. Thread-safe.
class Executor {
 public:
  using Task = std::function<void()>;
  using Clock = std::chrono::steady_clock;
  using Timer = std::pair<Clock::time_point, uint64_t>;

  explicit Executor(size_t threads);
  ~Executor() { Stop(); }
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  // Waits for the tasks that are running. No other will run.
  void Stop();

  void Post(Task task);
  Timer PostAt(Clock::time_point time, Task task);
  // The task still runs if its time has come already.
  void Cancel(const Timer& timer);

 private:
  // Null once the executor is to stop.
  Task AwaitTask();

  Mutex mutex_;
  CondVar changed_;
  std::deque<Task> tasks_ ABSL_GUARDED_BY(mutex_);
  std::map<Timer, Task> timers_ ABSL_GUARDED_BY(mutex_);
  uint64_t timer_count_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

// Where calls go on once they have left the thread on which they arrived. They are two, so that no
// number of long calls holds up one that has only been woken.
struct Executors {
  // A task on either may still post to the other.
  ~Executors() {
    quick.Stop();
    slow.Stop();
  }

  Executor quick{2};
  Executor slow{std::clamp(std::thread::hardware_concurrency(), 4U, 16U)};
};

}  // namespace replayring
