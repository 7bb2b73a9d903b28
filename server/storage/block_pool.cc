#include "server/storage/block_pool.h"

#include <algorithm>
#include <utility>

#include "common/base/errors.h"

namespace replayring {
namespace {

// A block's reference count, its entry in a column, and its alignment.
constexpr size_t kBookkeepingBytes = 128;

size_t SpareBytesOf(const MemoryBudget& budget) {
  return std::min(size_t{16} << 20, budget.limit() / 32);
}

}  // namespace

BlockPool::BlockPool(MemoryBudget& budget) : budget_(budget), arena_(SpareBytesOf(budget)) {}

absl::StatusOr<Block> BlockPool::Allocate(size_t size, MemoryUse use) {
  RR_RETURN_IF_ERROR(budget_.Take(size + kBookkeepingBytes, use));
  char* memory = nullptr;
  {
    const MutexLock lock(mutex_);
    memory = arena_.Allocate(size);
    block_bytes_ += size;
  }
  return Block(memory, [this, size](char* data) { Recycle(data, size); });
}

void BlockPool::Recycle(char* memory, size_t size) {
  budget_.GiveBack(size + kBookkeepingBytes);
  const MutexLock lock(mutex_);
  arena_.Free(memory, size);
  block_bytes_ -= size;
}

void BlockPool::Trim() {
  char* next = nullptr;
  do {
    const MutexLock lock(mutex_);
    if (next == nullptr &&
        arena_.resident_free_bytes() <= SpareBytesOf(budget_) + block_bytes_ / 64)
      return;
    next = arena_.Trim(next);
  } while (next != nullptr);
}

}  // namespace replayring
