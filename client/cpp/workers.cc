#include "client/cpp/workers.h"

#include <chrono>
#include <utility>

namespace replayring::client {

Workers::~Workers() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    for (const std::shared_ptr<Canceller>& canceller : unfinished_) canceller->Cancel();
    changed_.NotifyAll();
  }
  for (const std::future<void>& thread : threads_) thread.wait();
}

void Workers::Run(std::function<void()> job, std::shared_ptr<Canceller> canceller) {
  const MutexLock lock(mutex_);
  unfinished_.insert(canceller);
  jobs_.emplace_back(std::move(job), std::move(canceller));
  if (working_ < unfinished_.size()) {
    std::erase_if(threads_, [](const std::future<void>& thread) {
      return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    threads_.push_back(std::async(std::launch::async, &Workers::Work, this));
    ++working_;
  }
  changed_.NotifyOne();
}

void Workers::Work() {
  const MutexLock lock(mutex_);
  while (!stopping_) {
    if (jobs_.empty()) {
      const auto idle_until = std::chrono::steady_clock::now() + std::chrono::seconds(1);
      if (!changed_.Wait(mutex_, idle_until) && jobs_.empty()) break;
      continue;
    }
    auto [job, canceller] = std::move(jobs_.front());
    jobs_.pop_front();
    mutex_.Unlock();
    std::exchange(job, nullptr)();
    mutex_.Lock();
    unfinished_.erase(canceller);
  }
  --working_;
}

}  // namespace replayring::client
