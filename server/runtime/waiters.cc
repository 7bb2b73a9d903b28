#include "server/runtime/waiters.h"

#include <algorithm>
#include <utility>

namespace replayring {

Wakeups::~Wakeups() {
  while (!waiters_.empty()) {
    for (const std::shared_ptr<Waiter>& waiter : std::exchange(waiters_, {})) waiter->Wake(*this);
  }
}

int64_t WaitList::MicrosSinceFilled() const {
  if (now_micros_ == nullptr) return 0;
  return std::max<int64_t>((*now_micros_)() - filled_at_, 0);
}

double WaitList::busy_seconds() const {
  return static_cast<double>(busy_micros_ + (entries_.empty() ? 0 : MicrosSinceFilled())) / 1e6;
}

void WaitList::Park(std::shared_ptr<Waiter> waiter, int64_t need) {
  if (waiter == nullptr) return;
  if (entries_.empty() && now_micros_ != nullptr) filled_at_ = (*now_micros_)();
  entries_.push_back({std::move(waiter), need});
}

void WaitList::RemoveIf(absl::FunctionRef<bool(const Entry&)> is_gone) {
  if (std::erase_if(entries_, is_gone) > 0 && entries_.empty()) busy_micros_ += MicrosSinceFilled();
}

void WaitList::Unpark(const Waiter& waiter) {
  RemoveIf([&](const Entry& entry) { return entry.waiter.get() == &waiter; });
}

void WaitList::WakeIf(absl::FunctionRef<bool(int64_t)> is_met, Wakeups& wakeups) {
  for (Entry& entry : entries_) {
    if (is_met(entry.need)) wakeups.Add(std::exchange(entry.waiter, nullptr));
  }
  RemoveIf([](const Entry& entry) { return entry.waiter == nullptr; });
}

void WaitList::WakeAll(Wakeups& wakeups) {
  WakeIf([](int64_t) { return true; }, wakeups);
}

}  // namespace replayring
