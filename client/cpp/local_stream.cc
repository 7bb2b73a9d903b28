#include "client/cpp/local_stream.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <utility>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "client/cpp/reply.h"
#include "common/wire/local_socket.h"

namespace replayring::client {
namespace {

constexpr size_t kMaxGreetingBytes = 4096;
// A larger buffer for requests is not kept for the next call.
constexpr size_t kMaxIdleRequestBytes = size_t{256} << 20;

void AppendFrame(std::string& frames, absl::string_view name, const Rope& body,
                 bool is_lent = false) {
  const RequestFrame frame{static_cast<uint32_t>(body.size()), static_cast<uint16_t>(name.size()),
                           static_cast<uint16_t>(is_lent)};
  frames.append(reinterpret_cast<const char*>(&frame), sizeof(frame));
  frames.append(name.data(), name.size());
  for (const Bytes& piece : body.pieces()) frames.append(piece.data, piece.size);
}

absl::Status ErrorInFrame(const std::string& address, uint16_t code, absl::string_view body) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(body, absl::MaxSplits('\n', 1));
  if (const std::optional<Reason> reason = ParseReason(parts.first))
    return MakeError(*reason, parts.second);
  const absl::Status error(static_cast<absl::StatusCode>(code), parts.second);
  return absl::IsCancelled(error) ? Unreachable(address, "it cancelled the call") : error;
}

}  // namespace

LocalStream::Watch::Watch(LocalStream& stream, Canceller* canceller) : canceller_(canceller) {
  if (canceller_ != nullptr) canceller_->Watch([&stream] { stream.Break(); });
}

LocalStream::Watch::~Watch() {
  if (canceller_ != nullptr) canceller_->Watch(nullptr);
}

LocalStream::LocalStream(const std::string& address, Invitation invitation)
    : address_(address),
      invitation_(std::move(invitation)),
      socket_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {}

absl::StatusOr<std::unique_ptr<LocalStream>> LocalStream::Connect(const std::string& address,
                                                                  Invitation invitation,
                                                                  const CallTerms& terms) {
  std::unique_ptr<LocalStream> stream(new LocalStream(address, std::move(invitation)));
  const v1::OpenLocalChannelResponse& invited = *stream->invitation_;
  if (!AtLocalSocket(connect, stream->socket_, invited.socket())) return nullptr;
  const Watch watch(*stream, terms.canceller);
  // No token goes to whatever has the name until it has shown itself to be the daemon.
  std::string hello;
  AppendFrame(hello, kHelloFrame, Bytes::Own(invited.ticket()));
  const absl::Status sent = stream->SendAll(hello, terms);
  const absl::StatusOr<Rope> proof =
      sent.ok() ? stream->Receive(terms, kMaxGreetingBytes).message : sent;
  if (absl::IsCancelled(proof.status()) || absl::IsDeadlineExceeded(proof.status()))
    return proof.status();
  if (!proof.ok() || proof->Flatten().view() != invited.proof()) return nullptr;
  return stream;
}

bool LocalStream::HasEnded() const {
  pollfd source{socket_.get(), POLLIN};
  return is_broken_ || poll(&source, 1, 0) != 0;
}

void LocalStream::StopSending() { shutdown(socket_.get(), SHUT_WR); }

void LocalStream::Break() {
  is_broken_ = true;
  shutdown(socket_.get(), SHUT_RDWR);
}

bool LocalStream::MakeRoomFor(size_t request_bytes) {
  if (request_bytes <= kMaxInlineRequestBytes) return true;
  if (requests_ == nullptr || requests_->size() < request_bytes) {
    requests_ = nullptr;
    requests_ = LentBuffer::Make(request_bytes + request_bytes / 8, LentBuffer::Use::kRequests,
                                 invitation_->buffers());
  }
  return requests_ != nullptr;
}

absl::StatusOr<Rope> LocalStream::Call(const char* method, const Rope& request,
                                       const CallTerms& terms) {
  const Watch watch(*this, terms.canceller);
  RR_RETURN_IF_ERROR(request.size() <= kMaxInlineRequestBytes
                         ? Send(method, request, terms)
                         : Send(method, requests_->Put(request, 0), terms));
  Reply reply = Receive(terms);
  if (requests_ != nullptr && requests_->size() > kMaxIdleRequestBytes) requests_ = nullptr;
  return std::move(reply.message);
}

std::string LocalStream::ChangedHeaders(const CallTerms& terms) {
  std::string frames;
  if (token_ != terms.token) {
    token_ = terms.token;
    AppendFrame(frames, kTokenFrame, Bytes::Own(token_.empty() ? "" : "Bearer " + token_));
  }
  if (place_ != terms.place) {
    place_ = terms.place;
    AppendFrame(frames, kShardFrame, Bytes::Own(place_));
  }
  return frames;
}

absl::Status LocalStream::Send(const char* name, const Rope& body, const CallTerms& terms) {
  std::string frames = ChangedHeaders(terms);
  AppendFrame(frames, name, body);
  return SendAll(frames, terms);
}

absl::Status LocalStream::Send(const char* name, const LentRequest& body, const CallTerms& terms) {
  std::string frames = ChangedHeaders(terms);
  AppendFrame(frames, name, Bytes{nullptr, reinterpret_cast<const char*>(&body), sizeof(body)},
              /*is_lent=*/true);
  return SendAll(frames, terms);
}

LocalStream::Reply LocalStream::Receive(const CallTerms& terms, size_t max_bytes) {
  ReplyFrame frame;
  const auto receive = [&]() -> absl::StatusOr<Bytes> {
    RR_RETURN_IF_ERROR(ReceiveAll(reinterpret_cast<char*>(&frame), sizeof(frame), terms));
    if (frame.body_bytes > max_bytes) return MalformedReply("it is longer than any can be");
    Buffer body(frame.body_bytes);
    RR_RETURN_IF_ERROR(ReceiveAll(body.data(), frame.body_bytes, terms));
    return std::move(body).Freeze();
  };
  const absl::StatusOr<Bytes> body = receive();
  const bool is_last = !body.ok() || frame.is_last != 0;
  if (is_last) Break();
  if (!body.ok()) return {body.status(), is_last};
  if (frame.code != 0) return {ErrorInFrame(address_, frame.code, body->view()), is_last};
  return {Rope(*body), is_last};
}

absl::Status LocalStream::SendAll(absl::string_view frames, const CallTerms& terms) {
  while (!frames.empty()) {
    const ssize_t sent = send(socket_.get(), frames.data(), frames.size(), MSG_NOSIGNAL);
    if (sent <= 0) RR_RETURN_IF_ERROR(Await(sent, POLLOUT, terms));
    frames.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return absl::OkStatus();
}

absl::Status LocalStream::ReceiveAll(char* out, size_t size, const CallTerms& terms) {
  for (size_t done = 0; done < size;) {
    const ssize_t received = recv(socket_.get(), out + done, size - done, 0);
    if (received <= 0) RR_RETURN_IF_ERROR(Await(received, POLLIN, terms));
    done += std::max<ssize_t>(received, 0);
  }
  return absl::OkStatus();
}

absl::Status LocalStream::Await(ssize_t result, int16_t event, const CallTerms& terms) {
  const bool has_ended = result == 0 || (errno != EAGAIN && errno != EINTR);
  const absl::Duration left = terms.give_up_at - absl::Now();
  if (!has_ended && left > absl::ZeroDuration()) {
    pollfd source{socket_.get(), event};
    poll(&source, 1,
         static_cast<int>(absl::ToInt64Milliseconds(std::min(left, absl::Hours(1)))) + 1);
    return absl::OkStatus();
  }
  Break();
  if (terms.canceller != nullptr && terms.canceller->cancelled()) return absl::CancelledError();
  return has_ended ? Unreachable(address_, "its local connection has ended") : Silence(address_);
}

}  // namespace replayring::client
