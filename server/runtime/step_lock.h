#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

namespace replayring {

// A mutex whose holder can let waiting threads in. Unlocking and locking a plain one would not: the
// holder is back before another thread has woken.
class StepMutex {
 public:
  void Lock();
  void Unlock() { mutex_.unlock(); }
  void LetOthersIn();

 private:
  std::mutex mutex_;
  std::atomic<int> waiting_ = 0;
  std::atomic<uint64_t> entries_ = 0;
};

// Holds a StepMutex, and cuts long work under it into steps of bounded length.
class StepLock {
 public:
  // The cost of a step, which takes about 0.2 ms. A cost of 1 is a cache miss, or copying 1 KiB.
  static constexpr size_t kStepCost = 2048;

  // Locks nothing, for work that no other thread can see.
  StepLock() = default;
  explicit StepLock(StepMutex& mutex) : mutex_(&mutex) { mutex.Lock(); }
  ~StepLock() {
    if (mutex_ != nullptr) mutex_->Unlock();
  }
  StepLock(const StepLock&) = delete;
  StepLock& operator=(const StepLock&) = delete;

  // Counts work that has been done, and lets others in after each step's worth. Whatever the caller
  // still relies on after that, it must keep as it is with a turn: see Turns.
  void Spend(size_t cost) {
    spent_ += cost;
    if (spent_ < kStepCost || mutex_ == nullptr) return;
    spent_ = 0;
    mutex_->LetOthersIn();
  }

  // Runs `work` without the lock. The caller needs a turn here too.
  template <typename Work>
  void Unlocked(Work work) {
    if (mutex_ != nullptr) mutex_->Unlock();
    work();
    if (mutex_ != nullptr) mutex_->Lock();
    spent_ = 0;
  }

 private:
  StepMutex* mutex_ = nullptr;
  size_t spent_ = 0;
};

}  // namespace replayring
