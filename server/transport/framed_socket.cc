#include "server/transport/framed_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <span>

#include "common/base/errors.h"

namespace replayring {

bool FramedSocket::PollHungUp() const {
  pollfd source{socket_.get(), POLLRDHUP, 0};
  return poll(&source, 1, 0) > 0;
}

std::string FramedSocket::DescribePeer() const {
  ucred peer{};
  socklen_t size = sizeof(peer);
  getsockopt(number(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  // A peer in another container has no number here.
  return peer.pid != 0 ? absl::StrCat("local process ", peer.pid) : "a local process";
}

void FramedSocket::Read() {
  std::array<char, size_t{64} << 10> bytes;
  const ssize_t size = recv(number(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  has_ended_ = size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR);
  // A short read has emptied the socket, and the system will say when more comes.
  may_be_readable_ = std::cmp_equal(size, bytes.size()) || (size > 0 && has_hung_up_);
  if (size <= 0) return;
  input_.erase(0, std::exchange(taken_, 0));
  input_.append(bytes.data(), size);
  metered_ = Metered(Metered::Kind::kMessage, input_.capacity());
}

void FramedSocket::Discard() {
  if (may_be_readable_) Read();
  taken_ = input_.size();
}

void FramedSocket::Shrink() {
  if (taken_ < input_.size()) return;
  input_ = std::string();
  input_.shrink_to_fit();
  taken_ = 0;
  metered_ = {};
}

absl::StatusOr<std::optional<FramedSocket::Request>> FramedSocket::Next() {
  for (;; Read()) {
    const absl::string_view rest = absl::string_view(input_).substr(taken_);
    RequestFrame frame;
    if (rest.size() >= sizeof(frame)) std::memcpy(&frame, rest.data(), sizeof(frame));
    if (frame.body_bytes > kMaxInlineRequestBytes || frame.name_bytes > kMaxFrameNameBytes ||
        frame.is_lent > 1 || (frame.is_lent == 1 && frame.body_bytes != sizeof(LentRequest))) {
      return Error(Reason::kBadRequest,
                   "these bytes are no frame of the local channel, whose body has at most ",
                   kMaxInlineRequestBytes, " bytes");
    }
    const size_t size = sizeof(frame) + frame.name_bytes + frame.body_bytes;
    lacks_bytes_ = rest.size() < size;
    if (lacks_bytes_ && has_ended_ && !rest.empty())
      return Error(Reason::kBadRequest, "the connection ended in the middle of a frame");
    if (lacks_bytes_ && !may_be_readable_) return std::nullopt;
    if (lacks_bytes_) continue;
    taken_ += size;
    return Request{rest.substr(sizeof(frame), frame.name_bytes),
                   rest.substr(sizeof(frame) + frame.name_bytes, frame.body_bytes),
                   frame.is_lent == 1};
  }
}

void FramedSocket::Queue(ReplyFrame frame, const Rope& body) {
  frame.body_bytes = body.size();
  // Small pieces are joined, since each costs the system more than copying it does.
  std::string joined(reinterpret_cast<const char*>(&frame), sizeof(frame));
  for (const Bytes& piece : body.pieces()) {
    if (piece.size < kMinSharedBytes || piece.owner == nullptr) {
      joined.append(piece.data, piece.size);
    } else {
      if (!joined.empty()) output_.Append(Bytes::Own(std::exchange(joined, {})));
      output_.Append(piece);
    }
  }
  if (!joined.empty()) output_.Append(Bytes::Own(std::move(joined)));
}

bool FramedSocket::Flush() {
  while (has_output()) {
    const std::span<const Bytes> rest = output_.pieces().subspan(pieces_sent_);
    std::array<iovec, 64> pieces;
    msghdr message{.msg_iov = pieces.data(), .msg_iovlen = std::min(rest.size(), pieces.size())};
    for (size_t i = 0; i < message.msg_iovlen; ++i) {
      const size_t skipped = i == 0 ? bytes_sent_ : 0;
      pieces[i] = {const_cast<char*>(rest[i].data) + skipped, rest[i].size - skipped};
    }
    const ssize_t sent = sendmsg(number(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR)) return true;
    size_t whole = 0;
    for (bytes_sent_ += std::max<ssize_t>(sent, 0);
         whole < rest.size() && bytes_sent_ >= rest[whole].size; ++whole) {
      bytes_sent_ -= rest[whole].size;
    }
    pieces_sent_ += whole;
    if (sent >= 0 && whole < rest.size()) continue;
    output_ = {};
    pieces_sent_ = bytes_sent_ = 0;
    return sent >= 0;
  }
  return true;
}

}  // namespace replayring
