#include "server/table/waiters.h"

#include <utility>

namespace replayring {

Wakeups::~Wakeups() {
  while (!waiters_.empty()) {
    for (const std::shared_ptr<Waiter>& waiter : std::exchange(waiters_, {})) waiter->Wake(*this);
  }
}

void WaitList::Park(std::shared_ptr<Waiter> waiter, int64_t need) {
  if (waiter != nullptr) entries_.push_back({std::move(waiter), need});
}

void WaitList::Unpark(const Waiter& waiter) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.waiter.get() == &waiter; });
}

void WaitList::WakeIf(absl::FunctionRef<bool(int64_t)> is_met, Wakeups& wakeups) {
  for (Entry& entry : entries_) {
    if (is_met(entry.need)) wakeups.Add(std::exchange(entry.waiter, nullptr));
  }
  std::erase_if(entries_, [](const Entry& entry) { return entry.waiter == nullptr; });
}

void WaitList::WakeAll(Wakeups& wakeups) {
  WakeIf([](int64_t) { return true; }, wakeups);
}

}  // namespace replayring
