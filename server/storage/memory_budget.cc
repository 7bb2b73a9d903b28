#include "server/storage/memory_budget.h"

#include "tensor/errors.h"

namespace replayring {

absl::Status MemoryBudget::Take(size_t bytes, MemoryUse use) {
  const size_t allowed = use == MemoryUse::kGrowth ? growth_limit() : limit_;
  size_t used = used_;
  do {
    if (used + bytes > allowed) {
      return Error(Reason::kNoRoom, "the daemon is out of memory: ", used,
                   " bytes are in use, and ", bytes, " more would pass ",
                   use == MemoryUse::kGrowth ? "90% of " : "", "its --memory-limit of ", limit_);
    }
  } while (!used_.compare_exchange_weak(used, used + bytes));
  return absl::OkStatus();
}

}  // namespace replayring
