#include "server/transport/local_connection.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/base/limits.h"
#include "server/service/shared_buffers.h"

namespace replayring {
namespace {

// What is checked and stored is this copy, so a client that changes its bytes harms only itself.
absl::StatusOr<Rope> CopyRequest(const RequestBytes& request, ReceiveQuota& quota) {
  struct Copy {
    Metered metered;
    std::unique_ptr<char[]> bytes;
  };
  if (request.size > kMaxMessageBytes) {
    return Error(Reason::kTooLarge, "the request has ", request.size, " bytes; the limit is ",
                 kMaxMessageBytes);
  }
  RR_ASSIGN_OR_RETURN(Metered metered, quota.Take(request.size));
  const auto copy = std::make_shared<Copy>(
      Copy{std::move(metered), std::make_unique_for_overwrite<char[]>(request.size)});
  request.copy_to(copy->bytes.get());
  return Rope(Bytes{copy, copy->bytes.get(), request.size});
}

}  // namespace

template <typename Task>
void LocalConnection::Run(Task task) {
  strand_.Run([self = shared_from_this(), task = std::move(task)]() mutable {
    if (self->state_ == State::kEnded) return;
    task();
    self->Advance();
  });
}

void LocalConnection::OnEvents(uint32_t events) {
  Run([this, events] {
    if ((events & (EPOLLIN | EPOLLRDHUP)) != 0) socket_.NoteReadable((events & EPOLLRDHUP) != 0);
    if ((events & (EPOLLHUP | EPOLLERR)) != 0) is_broken_ = true;
    if (is_broken_ || (socket_.has_hung_up() && unary_ != nullptr)) CancelCall();
    Flush();
    TakeFrame();
  });
}

void LocalConnection::OnTurn() {
  Run([this] {
    awaits_turn_ = false;
    TakeFrame();
  });
}

void LocalConnection::ExpectGreeting() {
  Run([this] { is_broken_ = is_broken_ || state_ == State::kWantsGreeting; });
}

void LocalConnection::Retire() {
  Run([this] {
    is_retired_ = true;
    if (write_ != nullptr)
      write_->Abort(Error(Reason::kShuttingDown, "the daemon is shutting down"));
  });
}

void LocalConnection::Break() {
  Run([this] {
    is_broken_ = true;
    CancelCall();
  });
}

void LocalConnection::CancelCall() {
  if (unary_ != nullptr) unary_->Cancel();
  if (write_ != nullptr) write_->Cancel();
}

void LocalConnection::Flush() {
  if (!is_broken_ && !socket_.Flush()) {
    is_broken_ = true;
    CancelCall();
  }
  if (socket_.has_output() && !is_broken_) return;
  reserved_ = {};
  if (std::exchange(write_awaits_sending_, false)) write_->OnSent(!is_broken_);
}

void LocalConnection::Advance() {
  Flush();
  socket_.Shrink();
  const bool has_call = write_ != nullptr || state_ == State::kBusy;
  // What was sent before a half-close is still served. After an error, a client that is still
  // sending has to be heard out, or it might not get to read why.
  const bool is_done = is_retired_ || socket_.has_ended();
  if (!has_call && (is_broken_ || (is_done && !socket_.has_output()))) {
    state_ = State::kEnded;
    shutdown(socket_.number(), SHUT_RDWR);
    return watcher_.forget();
  }
  // Only on a change: watching anew reports unread input again, which would make a busy loop.
  if (watches_output_ != socket_.has_output())
    watcher_.watch_output(watches_output_ = socket_.has_output());
  // The end of the input is one more message for a Write call.
  const bool has_more = socket_.may_have_more() || (write_ != nullptr && socket_.has_ended());
  if (WantsFrame() && has_more && !std::exchange(awaits_turn_, true)) watcher_.ask_for_turn();
}

bool LocalConnection::WantsFrame() const {
  if (is_broken_ || state_ == State::kBusy) return false;
  // A reply that is not read holds up the next call, and not the Write call that it belongs to.
  return write_ != nullptr || state_ == State::kEnding || !(socket_.has_output() || is_retired_);
}

void LocalConnection::TakeFrame() {
  if (!WantsFrame()) return;
  if (state_ == State::kEnding) return socket_.Discard();
  const absl::StatusOr<std::optional<FramedSocket::Request>> request = socket_.Next();
  if (!request.ok()) return Refuse(request.status());
  if (*request) {
    if (const absl::Status status = Handle(**request); !status.ok()) Refuse(status);
  } else if (write_ != nullptr && socket_.has_ended()) {
    state_ = State::kBusy;
    write_->OnMessage(std::nullopt);
  }
}

absl::Status LocalConnection::Handle(const FramedSocket::Request& request) {
  const auto& [name, body, is_lent] = request;
  if (state_ == State::kWantsGreeting) {
    const std::optional<std::string> proof = transport_.daemon.local_tickets.ProofOf(body);
    if (name != kHelloFrame || !proof) {
      return Error(Reason::kUnauthenticated,
                   "a local connection starts with a ticket from OpenLocalChannel");
    }
    socket_.Queue({}, Bytes::Own(*proof));
    state_ = State::kWantsFrame;
    return absl::OkStatus();
  }
  if (write_ == nullptr && (name == kTokenFrame || name == kShardFrame)) {
    // As gRPC limits its headers.
    constexpr size_t kMaxHeaderValueBytes = 8192;
    if (body.size() > kMaxHeaderValueBytes)
      return Error(Reason::kTooLarge, "a header has more than 8 KiB");
    (name == kTokenFrame ? authorization_ : shard_) = std::string(body);
    return absl::OkStatus();
  }
  const auto found = std::ranges::find(UnaryMethods(), name, &UnaryMethod::name);
  const UnaryMethod* method = found != UnaryMethods().end() ? &*found : nullptr;
  if (name != "Write" && (method == nullptr || write_ != nullptr)) {
    return Error(Reason::kBadRequest, "the connection takes no frame ", Quote(name));
  }
  RequestBytes bytes{body.size(),
                     [inline_body = body](char* out) { std::ranges::copy(inline_body, out); }};
  if (is_lent) {
    LentRequest lent;
    std::memcpy(&lent, body.data(), sizeof(lent));
    SharedBuffers* buffers = transport_.daemon.shared_buffers;
    if (buffers == nullptr) return Error(Reason::kBadRequest, "the daemon takes no buffers");
    RR_ASSIGN_OR_RETURN(bytes.copy_to, buffers->ReaderOf(lent));
    bytes.size = lent.size;
  }
  state_ = State::kBusy;
  if (write_ == nullptr) arrived_ = std::chrono::steady_clock::now();
  static_assert(kMaxInlineRequestBytes <= kQuickWorkBytes, "a frame's body lasts only for now");
  if (bytes.size <= kQuickWorkBytes) {
    CopyAndServe(method, bytes);
  } else {
    strand_.Post(transport_.executors.slow, [self = shared_from_this(), method, bytes] {
      if (self->state_ != State::kBusy) return;
      self->CopyAndServe(method, bytes);
      self->Advance();
    });
  }
  return absl::OkStatus();
}

void LocalConnection::CopyAndServe(const UnaryMethod* method, const RequestBytes& request) {
  absl::StatusOr<Rope> copy = CopyRequest(request, transport_.quota);
  if (method != nullptr) return Serve(*method, copy);
  if (write_ == nullptr)
    write_ = std::make_shared<WriteCall>(*this, transport_.daemon, transport_.executors);
  copy.ok() ? write_->OnMessage(*std::move(copy)) : write_->Abort(copy.status());
  if (is_broken_ || is_retired_) CancelCall();
}

void LocalConnection::Serve(const UnaryMethod& method, const absl::StatusOr<Rope>& request) {
  const auto grant = transport_.GateOf(method).Admit(authorization_, shard_);
  if (!grant.ok() || !request.ok())
    return Answer(method, grant.ok() ? request.status() : grant.status());
  auto call = std::make_shared<UnaryCall>(method, transport_.daemon, transport_.executors, *grant,
                                          *request);
  if (std::optional<absl::StatusOr<Reply>> outcome = call->TryHere())
    return Answer(method, *std::move(outcome));
  unary_ = std::move(call);
  auto on_end = [self = shared_from_this(), &method](absl::StatusOr<Reply> reply) {
    self->Run([&self = *self, &method,
               reply = std::make_shared<absl::StatusOr<Reply>>(std::move(reply))] {
      self.Answer(method, std::move(*reply));
    });
  };
  // A client that gives up a sample and then releases units must not have them leased to that
  // sample, though the release may be read before the hang-up.
  unary_->Continue(std::move(on_end),
                   [self = shared_from_this()] { return self->socket_.PollHungUp(); });
  if (is_broken_ || socket_.has_hung_up()) CancelCall();
}

void LocalConnection::Answer(const UnaryMethod& method, absl::StatusOr<Reply> reply) {
  const std::string message = transport_.GateOf(method).Conclude(
      reply.status(), arrived_, [&] { return socket_.DescribePeer(); });
  unary_ = nullptr;
  state_ = State::kWantsFrame;
  if (!reply.ok()) return QueueError(reply.status(), message, /*is_last=*/false);
  socket_.Queue({}, reply->message);
  reserved_ = std::move(reply->reserved);
}

void LocalConnection::QueueError(const absl::Status& error, const std::string& message,
                                 bool is_last) {
  const std::optional<Reason> reason = ReasonOf(error);
  socket_.Queue(
      {.code = static_cast<uint16_t>(error.code()), .is_last = static_cast<uint16_t>(is_last)},
      Bytes::Own(error.ok() ? "" : absl::StrCat(reason ? ReasonName(*reason) : "", "\n", message)));
  if (is_last) state_ = State::kEnding;
}

void LocalConnection::Refuse(const absl::Status& error) {
  if (write_ != nullptr) {
    state_ = State::kBusy;
    return write_->Abort(error);
  }
  // A peer that has shown no ticket is not waited for.
  is_retired_ = is_retired_ || state_ == State::kWantsGreeting;
  QueueError(error, std::string(error.message()), /*is_last=*/true);
}

absl::StatusOr<std::shared_ptr<const Grant>> LocalConnection::Admit() {
  return transport_.write_gate.Admit(authorization_, shard_);
}

void LocalConnection::Receive() {
  Run([this] { state_ = State::kWantsFrame; });
}

void LocalConnection::Send(Rope message) {
  Run([this, message = std::move(message)] {
    socket_.Queue({}, message);
    write_awaits_sending_ = true;
  });
}

void LocalConnection::Conclude(const absl::Status& status) {
  Run([this, status] {
    write_ = nullptr;
    QueueError(
        status,
        transport_.write_gate.Conclude(status, arrived_, [&] { return socket_.DescribePeer(); }),
        /*is_last=*/true);
  });
}

}  // namespace replayring
