#include "client/cpp/shared_memory.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "client/cpp/lent_buffer.h"
#include "client/cpp/reply.h"
#include "common/base/mutex.h"

namespace replayring::client {

struct SharedMemory::Buffer {
  size_t size() const { return lent->size(); }

  std::unique_ptr<LentBuffer> lent;
  uint64_t serial = 0;
  bool is_useless = false;
};

struct SharedMemory::Pool {
  Mutex mutex;
  // The largest comes last.
  std::vector<std::unique_ptr<Buffer>> free ABSL_GUARDED_BY(mutex);
  size_t count ABSL_GUARDED_BY(mutex) = 0;
  size_t bytes ABSL_GUARDED_BY(mutex) = 0;
  absl::Time retry_at ABSL_GUARDED_BY(mutex) = absl::InfinitePast();

  void TakeBack(std::unique_ptr<Buffer> buffer);
};

namespace {

// Smaller batches are as quick by the wire.
constexpr size_t kMinLentBytes = size_t{32} << 10;
constexpr size_t kMaxPoolBytes = size_t{1} << 30;
constexpr size_t kMaxBuffers = 8;

}  // namespace

SharedMemory::SharedMemory() : pool_(std::make_shared<Pool>()) {}

void SharedMemory::Pool::TakeBack(std::unique_ptr<Buffer> buffer) {
  const MutexLock lock(mutex);
  if (buffer->is_useless) {
    --count;
    bytes -= buffer->size();
    return;
  }
  const auto place = std::ranges::upper_bound(free, buffer->size(), {}, &Buffer::size);
  free.insert(place, std::move(buffer));
}

SharedMemory::Loan SharedMemory::Lend(Rope& request) {
  Loan loan;
  {
    const MutexLock lock(pool_->mutex);
    if (pool_->free.empty()) return nullptr;
    loan.reset(pool_->free.back().release(),
               [pool = pool_](Buffer* buffer) { pool->TakeBack(std::unique_ptr<Buffer>(buffer)); });
    pool_->free.pop_back();
  }
  v1::SampleRequest fields;
  fields.set_shared_buffer(loan->lent->id());
  fields.set_shared_serial(++loan->serial);
  request.Append(Seal(fields));
  return loan;
}

Rope SharedMemory::Complete(const Loan& loan, Rope reply, Invite invite) {
  if (loan == nullptr && reply.size() < kMinLentBytes) return reply;
  v1::SampleResponse response;
  const absl::StatusOr<Rope> on_wire = ParseReply(reply, response);
  // Whoever decodes a malformed reply says what is wrong with it.
  if (!on_wire.ok()) return reply;
  if (const size_t size = response.shared_size(); size > 0) {
    if (loan != nullptr && size <= loan->size())
      reply.Append(Seal(v1::SampleResponse(), Bytes{loan, loan->lent->data(), size}));
  } else if (on_wire->size() >= kMinLentBytes) {
    // The batch came by the wire, so the buffer was too small, or the daemon has restarted.
    if (loan != nullptr) loan->is_useless = true;
    Prepare(on_wire->size(), invite);
  }
  return reply;
}

void SharedMemory::Prepare(size_t size, Invite invite) {
  // Batches of short slices or text vary in size.
  size += size / 8;
  {
    const MutexLock lock(pool_->mutex);
    if (pool_->count >= kMaxBuffers || pool_->bytes + size > kMaxPoolBytes ||
        absl::Now() < pool_->retry_at)
      return;
    ++pool_->count;
    pool_->bytes += size;
  }
  v1::ShareMemoryResponse invitation;
  if (const absl::StatusOr<Rope> reply = invite();
      reply.ok() && ParseReply(*reply, invitation).ok()) {
    if (auto lent = LentBuffer::Make(size, LentBuffer::Use::kBatches, invitation))
      return pool_->TakeBack(std::make_unique<Buffer>(Buffer{std::move(lent)}));
  }
  const MutexLock lock(pool_->mutex);
  --pool_->count;
  pool_->bytes -= size;
  pool_->retry_at = absl::Now() + absl::Minutes(1);
}

}  // namespace replayring::client
