#include "client/cpp/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "client/cpp/reply.h"
#include "common/wire/local_socket.h"

namespace replayring::client {

struct SharedMemory::Buffer {
  Buffer() = default;
  ~Buffer() {
    if (memory != MAP_FAILED) munmap(memory, size);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  void* memory = MAP_FAILED;
  size_t size = 0;
  // The daemon keeps the buffer until this is closed.
  Descriptor socket;
  uint64_t id = 0;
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

bool SendFile(int socket, std::string secret, int file) {
  iovec piece{secret.data(), secret.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &piece,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &file, sizeof(file));
  return sendmsg(socket, &message, MSG_NOSIGNAL) > 0;
}

// Null if the daemon is elsewhere, or the system does not allow it.
std::unique_ptr<SharedMemory::Buffer> MakeBuffer(size_t size, Connection& connection) {
  v1::ShareMemoryResponse invitation;
  const absl::StatusOr<Rope> reply = connection.Attempt("ShareMemory", {}, {absl::Now()});
  if (!reply.ok() || !ParseReply(*reply, invitation).ok() || invitation.socket().empty())
    return nullptr;
  auto buffer = std::make_unique<SharedMemory::Buffer>();
  buffer->socket = Descriptor(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = 1};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    setsockopt(buffer->socket.get(), SOL_SOCKET, option, &patience, sizeof(patience));
  }
  if (!AtLocalSocket(connect, buffer->socket, invitation.socket())) return nullptr;
  const Descriptor file(memfd_create("replayring-batch", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (fallocate(file.get(), 0, 0, static_cast<off_t>(size)) != 0) return nullptr;
  buffer->size = size;
  buffer->memory = mmap(nullptr, size, PROT_READ, MAP_SHARED | MAP_POPULATE, file.get(), 0);
  const bool is_lent =
      buffer->memory != MAP_FAILED && fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0 &&
      SendFile(buffer->socket.get(), invitation.secret(), file.get()) &&
      recv(buffer->socket.get(), &buffer->id, sizeof(buffer->id), 0) == sizeof(buffer->id);
  return is_lent ? std::move(buffer) : nullptr;
}

}  // namespace

SharedMemory::SharedMemory() : pool_(std::make_shared<Pool>()) {}

void SharedMemory::Pool::TakeBack(std::unique_ptr<Buffer> buffer) {
  const MutexLock lock(mutex);
  if (buffer->is_useless) {
    --count;
    bytes -= buffer->size;
    return;
  }
  const auto place = std::ranges::upper_bound(free, buffer->size, {}, &Buffer::size);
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
  fields.set_shared_buffer(loan->id);
  fields.set_shared_serial(++loan->serial);
  request.Append(Seal(fields));
  return loan;
}

absl::StatusOr<Rope> SharedMemory::DataOf(const Loan& loan, const v1::SampleResponse& response,
                                          Rope on_wire) {
  if (response.shared_size() == 0) return on_wire;
  if (loan == nullptr || response.shared_size() > loan->size) {
    return MalformedReply("it lies outside the buffer that the daemon was lent");
  }
  return Rope(Bytes{loan, static_cast<const char*>(loan->memory), response.shared_size()});
}

void SharedMemory::Prepare(const Loan& unused, size_t size, Connection& connection) {
  if (size < kMinLentBytes) return;
  // It was too small, or the daemon has restarted.
  if (unused != nullptr) unused->is_useless = true;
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
  if (std::unique_ptr<Buffer> buffer = MakeBuffer(size, connection))
    return pool_->TakeBack(std::move(buffer));
  const MutexLock lock(pool_->mutex);
  --pool_->count;
  pool_->bytes -= size;
  pool_->retry_at = absl::Now() + absl::Minutes(1);
}

}  // namespace replayring::client
