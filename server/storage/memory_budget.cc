#include "server/storage/memory_budget.h"

#include "tensor/errors.h"

namespace replayring {

absl::Status MemoryBudget::Take(size_t bytes, MemoryUse use) {
  const bool stops_early = use == MemoryUse::kGrowth && ceiling_ == Ceiling::kUsual;
  const size_t allowed = stops_early ? growth_limit() : limit_;
  size_t used = used_;
  do {
    if (used + bytes > allowed && ceiling_ != Ceiling::kNone) {
      return Error(Reason::kNoRoom, "the daemon is out of memory: ", used,
                   " bytes are in use, and ", bytes, " more would pass ",
                   stops_early ? "90% of " : "", "its --memory-limit of ", limit_);
    }
  } while (!used_.compare_exchange_weak(used, used + bytes));
  return absl::OkStatus();
}

void Charge::Set(size_t bytes) {
  bytes > bytes_ ? budget_.Count(bytes - bytes_) : budget_.GiveBack(bytes_ - bytes);
  bytes_ = bytes;
}

absl::Status Charge::Add(size_t bytes, MemoryUse use) {
  RR_RETURN_IF_ERROR(budget_.Take(bytes, use));
  bytes_ += bytes;
  return absl::OkStatus();
}

}  // namespace replayring
