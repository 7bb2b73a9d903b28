#include "client/cpp/reply_buffers.h"

#include <algorithm>
#include <utility>

namespace replayring::client {
namespace {

constexpr size_t kMinBytes = size_t{128} << 10;
constexpr size_t kMaxBytes = size_t{64} << 20;
constexpr size_t kMaxSpares = 2;

}  // namespace

ReplyBuffers::Memory ReplyBuffers::Take(size_t size) {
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

Bytes ReplyBuffers::Join(const Rope& reply) {
  if (reply.size() < kMinBytes || reply.size() > kMaxBytes) return reply.Copy();
  Memory memory = Take(reply.size());
  reply.CopyTo(0, reply.size(), memory.bytes.get());
  const auto give_back = [spares = spares_, size = memory.size](char* bytes) {
    const MutexLock lock(spares->mutex);
    if (spares->memory.size() == kMaxSpares) spares->memory.erase(spares->memory.begin());
    spares->memory.push_back({std::unique_ptr<char[]>(bytes), size});
  };
  const std::shared_ptr<char> owner(memory.bytes.release(), give_back);
  return {owner, owner.get(), reply.size()};
}

}  // namespace replayring::client
