#include "server/storage/block_pool.h"

#include <algorithm>
#include <utility>

#include "common/base/errors.h"

namespace replayring {
namespace {

constexpr size_t kMinRecycledBytes = 4096;
constexpr size_t kMaxSpareBytes = size_t{16} << 20;
// A block's reference count, its entry in a column, and malloc's headers.
constexpr size_t kBookkeepingBytes = 128;

}  // namespace

absl::StatusOr<Block> BlockPool::Allocate(size_t size, MemoryUse use) {
  RR_RETURN_IF_ERROR(budget_.Take(size + kBookkeepingBytes, use));
  Memory memory = TakeSpare(size);
  if (memory == nullptr) memory = std::make_unique_for_overwrite<char[]>(size);
  return Block(memory.release(), [this, size](char* data) { Recycle(Memory(data), size); });
}

BlockPool::Memory BlockPool::TakeSpare(size_t size) {
  if (size < kMinRecycledBytes) return nullptr;
  const MutexLock lock(mutex_);
  const auto found = spares_.find(size);
  if (found == spares_.end() || found->second.empty()) return nullptr;
  Memory memory = std::move(found->second.back());
  found->second.pop_back();
  spare_bytes_ -= size;
  return memory;
}

void BlockPool::Recycle(Memory memory, size_t size) {
  budget_.GiveBack(size + kBookkeepingBytes);
  const size_t room = std::min(kMaxSpareBytes, budget_.limit() / 32);
  if (size < kMinRecycledBytes || size > room) return;
  const MutexLock lock(mutex_);
  if (spare_bytes_ + size > room) {
    // Starting over keeps sizes that nobody asks for any more from filling the pool for ever.
    spares_.clear();
    spare_bytes_ = 0;
  }
  spares_[size].push_back(std::move(memory));
  spare_bytes_ += size;
}

}  // namespace replayring
