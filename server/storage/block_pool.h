#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/base/mutex.h"
#include "server/storage/memory_budget.h"

namespace replayring {

// Memory that counts against the budget until its last holder, a ring or a reader, lets go.
using Block = std::shared_ptr<char>;

// Hands out blocks and recycles them. Left to malloc, a ring that is overwritten from several
// threads would spread over several arenas and keep memory in each. Thread-safe. It must outlive
// its blocks.
class BlockPool {
 public:
  explicit BlockPool(MemoryBudget& budget) : budget_(budget) {}

  // The bytes are not zeroed.
  absl::StatusOr<Block> Allocate(size_t size, MemoryUse use);

  MemoryBudget& budget() { return budget_; }

 private:
  using Memory = std::unique_ptr<char[]>;

  Memory TakeSpare(size_t size);
  void Recycle(Memory memory, size_t size);

  MemoryBudget& budget_;
  Mutex mutex_;
  absl::flat_hash_map<size_t, std::vector<Memory>> spares_ ABSL_GUARDED_BY(mutex_);
  size_t spare_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace replayring
