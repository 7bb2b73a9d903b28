#include "server/runtime/strand.h"

namespace replayring {

void Strand::Add(Item item) {
  {
    const MutexLock lock(mutex_);
    if (std::exchange(is_running_, true)) return queued_.push_back(std::move(item));
  }
  RunFrom(std::move(item), nullptr);
}

void Strand::RunFrom(Item item, const Executor* current) {
  while (item.executor == nullptr || item.executor == current) {
    // It may hold the last reference to the strand, so it must outlive the lock.
    const Executor::Task task = std::move(item.task);
    task();
    const MutexLock lock(mutex_);
    is_running_ = !queued_.empty();
    if (!is_running_) return;
    item = std::move(queued_.front());
    queued_.erase(queued_.begin());
  }
  Executor* const executor = item.executor;
  executor->Post(
      [this, item = std::move(item), executor]() mutable { RunFrom(std::move(item), executor); });
}

}  // namespace replayring
