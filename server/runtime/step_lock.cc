#include "server/runtime/step_lock.h"

#include <thread>

namespace replayring {

void StepMutex::Lock() {
  if (!mutex_.try_lock()) {
    ++waiting_;
    mutex_.lock();
    --waiting_;
  }
  entries_.store(entries_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

void StepMutex::LetOthersIn() {
  if (waiting_ == 0) return;
  const uint64_t before = entries_;
  Unlock();
  while (entries_ == before) std::this_thread::yield();
  Lock();
}

}  // namespace replayring
