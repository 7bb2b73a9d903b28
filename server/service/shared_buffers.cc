#include "server/service/shared_buffers.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <vector>

#include "server/service/local_tickets.h"
#include "server/storage/block_pool.h"

namespace replayring {
namespace {

// F_SEAL_FUTURE_WRITE, which glibc 2.28 does not name. Linux before 5.1 refuses it, and batches
// then go over the socket.
constexpr int kSealFutureWrite = 0x10;

using Clock = std::chrono::steady_clock;

constexpr size_t kMaxLenders = 1024;
constexpr auto kGreetingTime = std::chrono::seconds(2);

// The bytes of a file that cannot shrink and has paid for as many pages, or else 0. A missing page
// would be allocated at our cost when we wrote to it, and one past the end would be a SIGBUS.
size_t SafeSize(int file) {
  const int seals = fcntl(file, F_GET_SEALS);
  struct stat status{};
  struct statfs system{};
  const bool is_safe = seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(file, &status) == 0 &&
                       fstatfs(file, &system) == 0 && system.f_type == TMPFS_MAGIC &&
                       status.st_blocks * 512 >= status.st_size;
  return is_safe ? status.st_size : 0;
}

// The descriptor that comes with the secret, if it does.
Descriptor ReceiveFile(int socket, const std::string& secret) {
  std::array<char, 128> text{};
  iovec piece{text.data(), text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  // With room for one descriptor only, the kernel closes any others.
  msghdr message{.msg_iov = &piece,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = CMSG_LEN(sizeof(int))};
  const ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  const cmsghdr* header = size < 0 ? nullptr : CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS ||
      header->cmsg_len != CMSG_LEN(sizeof(int)))
    return Descriptor();
  int number = -1;
  std::memcpy(&number, CMSG_DATA(header), sizeof(number));
  Descriptor file(number);
  const bool is_invited = std::cmp_equal(size, secret.size()) &&
                          CRYPTO_memcmp(text.data(), secret.data(), secret.size()) == 0;
  return is_invited ? std::move(file) : Descriptor();
}

}  // namespace

struct SharedBuffers::Buffer {
  Buffer(char* memory, size_t size) : memory(memory), size(size) {}
  ~Buffer() { munmap(memory, size); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  char* const memory;
  Descriptor file;
  const size_t size;
  std::atomic<bool> is_lent_out = false;
  // Of the last batch. Only whoever has the loan uses it.
  uint64_t serial = 0;
};

struct SharedBuffers::Lender {
  Descriptor socket;
  Clock::time_point connected;
  // 0 until it has lent its buffer.
  uint64_t id = 0;
};

SharedBuffers::SharedBuffers(const Environment& environment, ConnectionLimit& connections)
    : environment_(environment),
      connections_(connections),
      listener_(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
      stop_(eventfd(0, EFD_CLOEXEC)) {
  const std::string name = RandomText(environment);
  if (stop_.get() < 0 || !AtLocalSocket(bind, listener_, name) ||
      listen(listener_.get(), SOMAXCONN) != 0)
    return;
  invitation_.set_socket(name);
  invitation_.set_secret(RandomText(environment));
  thread_ = std::thread(&SharedBuffers::Serve, this);
}

SharedBuffers::~SharedBuffers() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void SharedBuffers::Serve() {
  std::vector<Lender> lenders;
  while (true) {
    std::vector<pollfd> sources = {{stop_.get(), POLLIN}, {listener_.get(), POLLIN}};
    for (const Lender& lender : lenders) sources.push_back({lender.socket.get(), POLLIN});
    const bool awaits_greeting = std::ranges::find(lenders, 0U, &Lender::id) != lenders.end();
    poll(sources.data(), sources.size(), awaits_greeting ? 1000 : -1);
    if (sources[0].revents != 0) return;
    for (size_t i = lenders.size(); i-- > 0;) {
      Lender& lender = lenders[i];
      // After its greeting, a lender has nothing more to say.
      const bool stays = sources[2 + i].revents != 0
                             ? lender.id == 0 && Greet(lender)
                             : lender.id != 0 || Clock::now() < lender.connected + kGreetingTime;
      if (stays) continue;
      Forget(lender.id);
      lenders.erase(lenders.begin() + static_cast<ptrdiff_t>(i));
    }
    if (sources[1].revents == 0) continue;
    Descriptor socket = connections_.Accept(listener_, ConnectionLimit::Purpose::kService);
    if (socket.get() >= 0 && lenders.size() < kMaxLenders)
      lenders.push_back({std::move(socket), Clock::now()});
  }
}

bool SharedBuffers::Greet(Lender& lender) {
  Descriptor file = ReceiveFile(lender.socket.get(), invitation_.secret());
  const size_t size = SafeSize(file.get());
  // Their page tables are ours.
  if (size == 0 || size > environment_.pool.budget().limit() - mapped_bytes_) return false;
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return false;
  auto buffer = std::make_shared<Buffer>(static_cast<char*>(memory), size);
  // From here on the mappings that exist can write, and nobody can punch a hole.
  if (fcntl(file.get(), F_ADD_SEALS, kSealFutureWrite) != 0 || SafeSize(file.get()) != size)
    return false;
  buffer->file = std::move(file);
  lender.id = environment_.entropy() | 1;
  mapped_bytes_ += size;
  {
    const MutexLock lock(mutex_);
    buffers_[lender.id] = std::move(buffer);
  }
  return send(lender.socket.get(), &lender.id, sizeof(lender.id), MSG_NOSIGNAL) > 0;
}

void SharedBuffers::Forget(uint64_t id) {
  std::shared_ptr<Buffer> unmapped_after_the_lock;
  const MutexLock lock(mutex_);
  if (auto entry = buffers_.extract(id)) {
    mapped_bytes_ -= entry.mapped()->size;
    unmapped_after_the_lock = std::move(entry.mapped());
  }
}

std::shared_ptr<SharedBuffers::Buffer> SharedBuffers::Find(uint64_t id) {
  const MutexLock lock(mutex_);
  const auto found = buffers_.find(id);
  return found != buffers_.end() ? found->second : nullptr;
}

absl::StatusOr<std::function<void(char*)>> SharedBuffers::ReaderOf(const LentRequest& request) {
  const std::shared_ptr<Buffer> buffer = Find(request.buffer);
  if (buffer == nullptr || request.offset > buffer->size ||
      request.size > buffer->size - request.offset) {
    return Error(Reason::kBadRequest, "the request is not within a buffer that has been lent");
  }
  // From the file, since reading the mapping would add the client's pages to our resident size.
  return [buffer, request](char* out) {
    size_t done = 0;
    for (ssize_t size = 1; size > 0 && done < request.size; done += std::max<ssize_t>(size, 0)) {
      size = pread(buffer->file.get(), out + done, request.size - done,
                   static_cast<off_t>(request.offset + done));
    }
    // The file is sealed against shrinking, and has all of its pages.
    RR_CHECK(done == request.size);
  };
}

SharedBuffers::Loan SharedBuffers::Take(uint64_t id, uint64_t serial) {
  const std::shared_ptr<Buffer> buffer = Find(id);
  if (buffer == nullptr || buffer->is_lent_out.exchange(true)) return {};
  Loan loan;
  loan.buffer_ = {buffer.get(), [buffer](Buffer* /*same*/) { buffer->is_lent_out = false; }};
  loan.serial_ = serial;
  // A call that its client has given up must not write over the batch of a later one.
  return serial > buffer->serial ? std::move(loan) : Loan();
}

std::span<char> SharedBuffers::Loan::memory() const {
  return buffer_ != nullptr ? std::span(buffer_->memory, buffer_->size) : std::span<char>();
}

bool SharedBuffers::Loan::Fill(const Rope& data) const {
  if (buffer_ == nullptr) return false;
  buffer_->serial = serial_;
  if (data.size() == 0 || data.size() > buffer_->size) return false;
  data.CopyTo(buffer_->memory);
  return true;
}

}  // namespace replayring
