#include "server/transport/receive_quota.h"

#include <algorithm>

namespace replayring {

ReceiveQuota::ReceiveQuota(const Daemon& daemon) : daemon_(daemon) { Adjust(); }

void ReceiveQuota::Adjust() {
  constexpr size_t kLeastBytes = size_t{32} << 20;
  constexpr size_t kLeastCeilingBytes = size_t{256} << 20;
  constexpr size_t kStepBytes = size_t{4} << 20;
  const MemoryBudget& budget = daemon_.environment.pool.budget();
  // Full rings are overwritten for ever, so some messages must always get in.
  const size_t room = std::max({budget.RoomForMessages(), budget.limit() / 10, kLeastBytes});
  const size_t ceiling = std::max(budget.limit() / 4, kLeastCeilingBytes);
  const size_t size = std::min(room + largest_, ceiling) / kStepBytes * kStepBytes;
  if (size_ != size && size_.exchange(size) != size) quota_.Resize(size);
}

absl::StatusOr<Metered> ReceiveQuota::Take(size_t bytes) {
  Adjust();
  Metered metered(Metered::Kind::kMessage, bytes);
  if (Metered::Total(Metered::Kind::kMessage) <= size_) return metered;
  return Error(Reason::kNoRoom, "the daemon is out of memory: with ", bytes,
               " bytes more, the requests in it would pass the ", size_.load(),
               " that its --memory-limit leaves them");
}

void ReceiveQuota::MeasureLargest() {
  size_t largest = 0;
  for (const auto& [name, set] : daemon_.parameters.List()) {
    largest = std::max(largest, set->data.size);
  }
  for (const auto& table : daemon_.catalog.List()) {
    if (const auto schema = table->schema()) {
      largest = std::max(largest, schema->declared.record_bytes());
    }
  }
  largest_ = largest;
  Adjust();
}

}  // namespace replayring
