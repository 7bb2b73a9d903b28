#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "absl/base/thread_annotations.h"

namespace replayring {

// std::mutex with annotations. ThreadSanitizer cannot see into a prebuilt absl::Mutex.
class ABSL_LOCKABLE Mutex {
 public:
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void Unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  friend class CondVar;
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) {
    mutex_.Lock();
  }
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.Unlock(); }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;

 private:
  Mutex& mutex_;
};

class CondVar {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // Returns false once the deadline has passed. May return true for no reason.
  bool Wait(Mutex& mutex, TimePoint deadline = TimePoint::max())
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    // Built for glibc before 2.30, libstdc++ converts to the system's clock, where a far time
    // overflows and the wait returns at once.
    const TimePoint now = TimePoint::clock::now();
    condition_.wait_until(lock, std::clamp(deadline, now, now + std::chrono::hours(1)));
    lock.release();
    return TimePoint::clock::now() < deadline;
  }

  void NotifyOne() { condition_.notify_one(); }
  void NotifyAll() { condition_.notify_all(); }

 private:
  std::condition_variable condition_;
};

}  // namespace replayring
