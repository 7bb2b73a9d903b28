#include "client/cpp/recycled_buffers.h"

#include <algorithm>
#include <utility>

namespace replayring::client {
namespace {

constexpr size_t kMinRecycledBytes = size_t{128} << 10;
constexpr size_t kMaxRecycledBytes = size_t{64} << 20;

}  // namespace

RecycledBuffers::Memory RecycledBuffers::Take(size_t size) {
  const MutexLock lock(spares_->mutex);
  const auto fits = [&](const Memory& spare) {
    return spare.size >= size && spare.size / 2 < size;
  };
  const auto found = std::ranges::find_if(spares_->memory, fits);
  if (found == spares_->memory.end()) return {std::make_unique_for_overwrite<char[]>(size), size};
  Memory memory = std::move(*found);
  spares_->memory.erase(found);
  return memory;
}

Bytes RecycledBuffers::Join(const Rope& pieces) {
  if (pieces.size() < kMinRecycledBytes || pieces.size() > kMaxRecycledBytes) return pieces.Copy();
  Memory memory = Take(pieces.size());
  pieces.CopyTo(0, pieces.size(), memory.bytes.get());
  const auto give_back = [spares = spares_, size = memory.size, most = max_spares_](char* bytes) {
    const MutexLock lock(spares->mutex);
    if (spares->memory.size() == most) spares->memory.erase(spares->memory.begin());
    spares->memory.push_back({std::unique_ptr<char[]>(bytes), size});
  };
  const std::shared_ptr<char> owner(memory.bytes.release(), give_back);
  return {owner, owner.get(), pieces.size()};
}

}  // namespace replayring::client
