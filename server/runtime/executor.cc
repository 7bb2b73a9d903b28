#include "server/runtime/executor.h"

namespace replayring {

Executor::Executor(size_t threads) {
  while (threads_.size() < threads) {
    threads_.emplace_back([this] {
      while (const Task task = AwaitTask()) task();
    });
  }
}

void Executor::Stop() {
  {
    const MutexLock lock(mutex_);
    is_stopping_ = true;
  }
  changed_.NotifyAll();
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

void Executor::Post(Task task) {
  {
    const MutexLock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  changed_.NotifyOne();
}

Executor::Timer Executor::PostAt(Clock::time_point time, Task task) {
  const MutexLock lock(mutex_);
  const auto added = timers_.emplace(Timer{time, ++timer_count_}, std::move(task)).first;
  if (added == timers_.begin()) changed_.NotifyOne();
  return added->first;
}

void Executor::Cancel(const Timer& timer) {
  const MutexLock lock(mutex_);
  timers_.erase(timer);
}

Executor::Task Executor::AwaitTask() {
  const MutexLock lock(mutex_);
  while (!is_stopping_) {
    const auto next = timers_.empty() ? Clock::time_point::max() : timers_.begin()->first.first;
    if (!timers_.empty() && next <= Clock::now()) {
      return std::move(timers_.extract(timers_.begin()).mapped());
    }
    if (!tasks_.empty()) {
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      return task;
    }
    changed_.Wait(mutex_, next);
  }
  return nullptr;
}

}  // namespace replayring
