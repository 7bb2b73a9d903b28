#include "client/cpp/workers.h"

#include <utility>

namespace replayring::client {

Workers::~Workers() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    for (const std::shared_ptr<Canceller>& canceller : unfinished_) canceller->Cancel();
    changed_.NotifyAll();
  }
  for (std::thread& thread : threads_) thread.join();
}

void Workers::Run(std::function<void()> job, std::shared_ptr<Canceller> canceller) {
  const MutexLock lock(mutex_);
  unfinished_.insert(canceller);
  jobs_.emplace_back(std::move(job), std::move(canceller));
  if (threads_.size() < unfinished_.size()) threads_.emplace_back(&Workers::Work, this);
  changed_.NotifyOne();
}

void Workers::Work() {
  const MutexLock lock(mutex_);
  while (!stopping_) {
    if (jobs_.empty()) {
      changed_.Wait(mutex_);
      continue;
    }
    auto [job, canceller] = std::move(jobs_.front());
    jobs_.pop_front();
    mutex_.Unlock();
    std::exchange(job, nullptr)();
    mutex_.Lock();
    unfinished_.erase(canceller);
  }
}

}  // namespace replayring::client
