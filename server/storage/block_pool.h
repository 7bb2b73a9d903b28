#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "common/base/mutex.h"
#include "server/storage/arena.h"
#include "server/storage/memory_budget.h"

namespace replayring {

// Memory that counts against the budget until its last holder, a ring or a reader, lets go.
using Block = std::shared_ptr<char>;

// Hands out blocks and takes them back. Thread-safe. It must outlive its blocks.
class BlockPool {
 public:
  explicit BlockPool(MemoryBudget& budget);

  // The bytes are not zeroed.
  absl::StatusOr<Block> Allocate(size_t size, MemoryUse use);
  // Gives the memory between blocks back to the system. That splits huge pages, so it does nothing
  // unless much is to be gained.
  void Trim();

  MemoryBudget& budget() { return budget_; }

 private:
  void Recycle(char* memory, size_t size);

  MemoryBudget& budget_;
  Mutex mutex_;
  Arena arena_ ABSL_GUARDED_BY(mutex_);
  size_t block_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace replayring
