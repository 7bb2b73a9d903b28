#include "server/views/waiting_writes.h"

#include <algorithm>

namespace replayring {

bool WaitingWrites::Admit(const View* holding_back, const std::shared_ptr<Waiter>& waiter) {
  const bool admits = holding_back == nullptr && !writes_.HasOthersBefore(waiter.get());
  admits ? void(writes_.Unpark(waiter.get())) : writes_.Park(waiter, holding_back);
  time_.SetRunning(!empty());
  return admits;
}

void WaitingWrites::WakeAdmitted(const View* holding_back) {
  if (holding_back == nullptr) return writes_.WakeFirst();
  // One that was told something else has a new reason to wait, which it may report or give up on.
  for (auto& entry : writes_.entries()) {
    if (entry.need != holding_back) entry.Wake();
  }
}

void WaitingWrites::Block(const std::string& view, uint64_t progress,
                          const std::shared_ptr<Waiter>& waiter) {
  blocked_.Park(waiter, {view, progress});
  time_.SetRunning(!empty());
}

void WaitingWrites::Unblock(const Waiter* waiter) {
  if (blocked_.Unpark(waiter)) time_.SetRunning(!empty());
}

void WaitingWrites::WakeBlocked(uint64_t progress) {
  for (auto& entry : blocked_.entries()) {
    if (entry.need.second != progress) entry.Wake();
  }
}

int64_t WaitingWrites::CountBlocked(const std::string& view) const {
  return std::ranges::count(blocked_.entries(), view,
                            [](const auto& entry) { return entry.need.first; });
}

void WaitingWrites::Unpark(const Waiter* waiter) {
  writes_.Unpark(waiter);
  blocked_.Unpark(waiter);
  time_.SetRunning(!empty());
}

void WaitingWrites::AddStats(v1::TableStats& stats) const {
  stats.set_waiting_writers(static_cast<int64_t>(writes_.size() + blocked_.size()));
  stats.set_writer_wait_seconds(time_.Seconds());
}

}  // namespace replayring
