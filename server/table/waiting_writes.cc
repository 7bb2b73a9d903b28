#include "server/table/waiting_writes.h"

namespace replayring {

bool WaitingWrites::Admit(bool is_held_back, const std::shared_ptr<Waiter>& waiter) {
  const bool admits = !is_held_back && !writes_.HasOthersBefore(waiter.get());
  admits ? void(writes_.Unpark(waiter.get())) : writes_.Park(waiter, is_held_back);
  time_.SetRunning(!empty());
  return admits;
}

void WaitingWrites::WakeAdmitted(bool is_held_back) {
  if (!is_held_back) return writes_.WakeFirst();
  // One that was told to wait a moment now has a real wait, which it may report or give up on.
  for (auto& entry : writes_.entries()) {
    if (!entry.need) entry.Wake();
  }
}

void WaitingWrites::Unpark(const Waiter* waiter) {
  writes_.Unpark(waiter);
  time_.SetRunning(!empty());
}

void WaitingWrites::AddStats(v1::TableStats& stats) const {
  stats.set_waiting_writers(static_cast<int64_t>(writes_.size()));
  stats.set_writer_wait_seconds(time_.Seconds());
}

}  // namespace replayring
