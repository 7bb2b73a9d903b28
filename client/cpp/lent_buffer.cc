#include "client/cpp/lent_buffer.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <string>
#include <utility>

#include "common/base/errors.h"
#include "common/wire/local_socket.h"

namespace replayring::client {
namespace {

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

}  // namespace

std::unique_ptr<LentBuffer> LentBuffer::Make(size_t size, Use use,
                                             const v1::ShareMemoryResponse& invitation) {
  if (invitation.socket().empty()) return nullptr;
  std::unique_ptr<LentBuffer> buffer(new LentBuffer);
  buffer->socket_ = Descriptor(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const int lender = buffer->socket_.get();
  const timeval patience{.tv_sec = 1};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    setsockopt(lender, SOL_SOCKET, option, &patience, sizeof(patience));
  }
  if (!AtLocalSocket(connect, buffer->socket_, invitation.socket())) return nullptr;
  const bool is_written = use == Use::kRequests;
  const Descriptor file(memfd_create(is_written ? "replayring-request" : "replayring-batch",
                                     MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (fallocate(file.get(), 0, 0, static_cast<off_t>(size)) != 0) return nullptr;
  void* memory = mmap(nullptr, size, is_written ? PROT_READ | PROT_WRITE : PROT_READ,
                      MAP_SHARED | MAP_POPULATE, file.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  buffer->memory_ = static_cast<char*>(memory);
  buffer->size_ = size;
  const bool is_lent = fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0 &&
                       SendFile(lender, invitation.secret(), file.get()) &&
                       recv(lender, &buffer->id_, sizeof(id_), 0) == sizeof(id_);
  return is_lent ? std::move(buffer) : nullptr;
}

LentBuffer::~LentBuffer() {
  if (memory_ != nullptr) munmap(memory_, size_);
}

LentRequest LentBuffer::Put(const Rope& request, size_t offset) {
  RR_CHECK(offset + request.size() <= size_);
  request.CopyTo(0, request.size(), memory_ + offset);
  return {id_, offset, request.size()};
}

}  // namespace replayring::client
