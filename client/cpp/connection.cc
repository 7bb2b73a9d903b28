#include "client/cpp/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/support/channel_arguments.h>
#include <malloc.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <sstream>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "client/cpp/reply.h"
#include "client/cpp/token.h"
#include "common/wire/grpc_bytes.h"

namespace replayring::client {
namespace {

using grpc::ByteBuffer;

constexpr char kService[] = "/replayring.v1.ReplayService/";
// Time for a reply to arrive after the daemon has stopped waiting.
constexpr absl::Duration kGrace = absl::Seconds(1);
constexpr double kSlowestBytesPerSecond = 20e6;
// Longer waits are the same as for ever, and would overflow a time point.
constexpr absl::Duration kForEver = absl::Seconds(100'000'000);

grpc::ChannelArguments ChannelArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // A daemon that has moved keeps its name, and the default is to look again after 30 s.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // This is the time allowed for connecting, and its old address may never answer.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);
  // A daemon that froze, or vanished without closing the connection, is noticed after 35 s.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 15'000);
  // Later versions of gRPC wait this long for the answer to a ping instead, by default a minute.
  arguments.SetInt("grpc.http2.ping_timeout_ms", 15'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Our own retries need no second copy of each request.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return arguments;
}

absl::StatusOr<std::string> ReadPem(const char* what, const std::string& path) {
  if (path.empty()) return path;
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  if (absl::StrContains(contents.str(), "-----BEGIN")) return contents.str();
  if (absl::StrContains(path, "-----BEGIN")) {
    return Error(Reason::kBadRequest, "the TLS ", what, " must be the path of a file");
  }
  return Error(Reason::kBadRequest, "the TLS ", what, " ", Quote(path), " is no readable PEM file");
}

absl::StatusOr<grpc::SslCredentialsOptions> ReadPems(const TlsOptions& tls) {
  if (tls.cert.empty() != tls.key.empty()) {
    return Error(Reason::kBadRequest, "a client's cert and key must be given together");
  }
  grpc::SslCredentialsOptions pems;
  RR_ASSIGN_OR_RETURN(pems.pem_root_certs, ReadPem("ca", tls.ca));
  RR_ASSIGN_OR_RETURN(pems.pem_cert_chain, ReadPem("cert", tls.cert));
  RR_ASSIGN_OR_RETURN(pems.pem_private_key, ReadPem("key", tls.key));
  return pems;
}

// A call's context, which a Canceller can reach for as long as it exists.
class Context : public grpc::ClientContext {
 public:
  explicit Context(Canceller* canceller) : canceller_(canceller) {
    if (canceller_ != nullptr) canceller_->Watch([this] { TryCancel(); });
  }
  ~Context() {
    if (canceller_ != nullptr) canceller_->Watch(nullptr);
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  absl::Status Translate(const grpc::Status& status, const std::string& address) const {
    if (status.ok()) return absl::OkStatus();
    const auto& trailers = GetServerTrailingMetadata();
    if (const auto found = trailers.find(kReasonTrailer); found != trailers.end()) {
      if (const auto reason = ParseReason({found->second.data(), found->second.size()})) {
        return MakeError(*reason, status.error_message());
      }
    }
    const auto code = static_cast<absl::StatusCode>(status.error_code());
    if (canceller_ != nullptr && canceller_->cancelled()) return absl::CancelledError();
    if (code == absl::StatusCode::kUnavailable || code == absl::StatusCode::kCancelled) {
      return absl::UnavailableError(
          absl::StrCat("the daemon at ", address, " is unavailable: ", status.error_message()));
    }
    if (code == absl::StatusCode::kResourceExhausted) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the daemon at ", address,
                       " could not buffer the request: those in flight may take a quarter of its "
                       "--memory-limit (",
                       status.error_message(), ")"));
    }
    return code == absl::StatusCode::kDeadlineExceeded ? Silence(address)
                                                       : absl::Status(code, status.error_message());
  }

  // The one that the call was made with.
  std::string token;

 private:
  Canceller* canceller_;
};

// Lets threads wait for the operations that they have started on one call.
class Completions {
 public:
  grpc::CompletionQueue* queue() { return &queue_; }

  // `start` begins an operation with the tag that it is given. Returns whether that succeeded.
  bool Await(absl::FunctionRef<void(void* tag)> start) {
    std::optional<bool> succeeded;
    start(&succeeded);
    const MutexLock lock(mutex_);
    while (!succeeded) is_polled_ ? void(polled_.Wait(mutex_)) : Poll();
    return *succeeded;
  }

 private:
  // The event may be that of another thread.
  void Poll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    is_polled_ = true;
    mutex_.Unlock();
    void* tag = nullptr;
    bool ok = false;
    RR_CHECK(queue_.Next(&tag, &ok));
    mutex_.Lock();
    *static_cast<std::optional<bool>*>(tag) = ok;
    is_polled_ = false;
    polled_.NotifyAll();
  }

  grpc::CompletionQueue queue_;
  Mutex mutex_;
  CondVar polled_;
  bool is_polled_ ABSL_GUARDED_BY(mutex_) = false;
};

// gRPC receives a reply in many small allocations, which glibc keeps for the process once they are
// freed. That makes the next reply quicker, but is too much to keep after a huge one.
Rope TrimmingHeapAfter(Rope reply) {
  constexpr size_t kHugeReplyBytes = size_t{128} << 20;
  if (reply.size() < kHugeReplyBytes) return reply;
  const std::shared_ptr<const Rope> owner(new Rope(std::move(reply)), [](const Rope* unused) {
    delete unused;
#ifdef __GLIBC__
    malloc_trim(0);
#endif
  });
  Rope pieces;
  for (const Bytes& piece : owner->pieces()) pieces.Append(Bytes{owner, piece.data, piece.size});
  return pieces;
}

Bytes EncodeTimeout(int field, absl::Duration timeout) {
  constexpr int kFixed64 = 1;
  const double seconds = absl::ToDoubleSeconds(timeout);
  std::string encoded(1 + sizeof(seconds), static_cast<char>(field << 3 | kFixed64));
  std::memcpy(&encoded[1], &seconds, sizeof(seconds));
  return Bytes::Own(std::move(encoded));
}

}  // namespace

// The channel, which is made on first use and again whenever a new one could do better.
class Connection::Grpc {
 public:
  class Write;

  Grpc(const std::string& address, const ClientOptions& options)
      : address_(address), token_(options), tls_(options.tls) {}

  void Place(size_t index, size_t count) {
    const MutexLock lock(mutex_);
    place_ = absl::StrCat(index, "/", count);
  }

  // Also gives the context its headers.
  absl::StatusOr<std::shared_ptr<grpc::Channel>> ChannelFor(Context& context) {
    RR_ASSIGN_OR_RETURN(context.token, token_.Get());
    const MutexLock lock(mutex_);
    if (channel_ == nullptr) RR_RETURN_IF_ERROR(Open());
    context.AddMetadata(kShardHeader, place_);
    if (!context.token.empty()) context.AddMetadata("authorization", "Bearer " + context.token);
    return channel_;
  }

  std::shared_ptr<grpc::Channel> channel() {
    const MutexLock lock(mutex_);
    return channel_;
  }

  void NoteReply() { has_answered_ = true; }

  // Whether the call was refused for a token that has been replaced since.
  bool HasNewToken(const Context& context, const grpc::Status& outcome) {
    return outcome.error_code() == grpc::UNAUTHENTICATED &&
           token_.Get().value_or(context.token) != context.token;
  }

  absl::Status Diagnose(const Context& context, const grpc::Status& outcome) {
    const absl::Status status = context.Translate(outcome, address_);
    if (ReasonOf(status) == Reason::kWrongShard) {
      const absl::Status located = WithContext(status, "the daemon at " + address_);
      if (!has_answered_) return located;
      // The name has moved, and another shard has its old IP address.
      const MutexLock lock(mutex_);
      channel_ = nullptr;
      return absl::UnavailableError(located.message());
    }
    if (!tls_ && !has_answered_ && absl::StrContains(status.message(), "Socket closed")) {
      return absl::UnavailableError(absl::StrCat(status.message(), "; does it need TLS?"));
    }
    if (tls_ && absl::IsUnavailable(status)) {
      const auto pems = ReadPems(*tls_);
      const MutexLock lock(mutex_);
      if (pems.ok() && Joined(*pems) != pems_in_use_) channel_ = nullptr;
    }
    return status;
  }

 private:
  static std::string Joined(const grpc::SslCredentialsOptions& pems) {
    return absl::StrCat(pems.pem_root_certs, pems.pem_cert_chain, pems.pem_private_key);
  }

  absl::Status Open() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    grpc::ChannelArguments arguments = ChannelArguments();
    std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
    if (tls_) {
      RR_ASSIGN_OR_RETURN(const grpc::SslCredentialsOptions pems, ReadPems(*tls_));
      pems_in_use_ = Joined(pems);
      credentials = grpc::SslCredentials(pems);
      if (!tls_->server_name.empty()) arguments.SetSslTargetNameOverride(tls_->server_name);
    }
    channel_ = grpc::CreateCustomChannel(address_, credentials, arguments);
    return absl::OkStatus();
  }

  const std::string& address_;
  Token token_;
  const std::optional<TlsOptions> tls_;
  std::atomic<bool> has_answered_ = false;
  Mutex mutex_;
  std::string place_ ABSL_GUARDED_BY(mutex_);
  std::string pems_in_use_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<grpc::Channel> channel_ ABSL_GUARDED_BY(mutex_);
};

class Connection::Grpc::Write final : public WriteCall {
 public:
  Write(Grpc& grpc, Canceller& canceller) : grpc_(grpc), context_(&canceller) {}

  absl::Status Start() {
    RR_ASSIGN_OR_RETURN(channel_, grpc_.ChannelFor(context_));
    stream_ = grpc::GenericStub(channel_).PrepareCall(&context_, absl::StrCat(kService, "Write"),
                                                      completions_.queue());
    // If it fails, so do the other operations, and Finish says why.
    completions_.Await([&](void* tag) { stream_->StartCall(tag); });
    return absl::OkStatus();
  }

  bool Send(const Rope& message) override {
    const ByteBuffer buffer = ToByteBuffer(message);
    return completions_.Await([&](void* tag) { stream_->Write(buffer, tag); });
  }
  void StopSending() override {
    completions_.Await([&](void* tag) { stream_->WritesDone(tag); });
  }
  std::optional<Rope> Receive() override {
    ByteBuffer message;
    if (!completions_.Await([&](void* tag) { stream_->Read(&message, tag); })) return std::nullopt;
    grpc_.NoteReply();
    return ToRope(message);
  }
  absl::Status Finish() override {
    grpc::Status outcome;
    completions_.Await([&](void* tag) { stream_->Finish(&outcome, tag); });
    if (grpc_.HasNewToken(context_, outcome))
      return absl::UnavailableError("the token was replaced");
    return grpc_.Diagnose(context_, outcome);
  }

 private:
  Grpc& grpc_;
  Completions completions_;
  std::shared_ptr<grpc::Channel> channel_;
  Context context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
};

absl::Status Silence(const std::string& address) {
  return absl::DeadlineExceededError(
      absl::StrCat("timed out waiting for the daemon at ", address, " to answer"));
}

bool IsAbsence(const absl::Status& status) {
  return absl::IsUnavailable(status) || (absl::IsDeadlineExceeded(status) && !ReasonOf(status));
}

bool IsTransient(const absl::Status& status) {
  // With no reason, it is gRPC in the daemon that ran out of memory.
  return absl::IsUnavailable(status) ||
         (absl::IsResourceExhausted(status) && ReasonOf(status) != Reason::kTooMany);
}

absl::Duration Backoff::Next() {
  return std::exchange(pause_, std::min(pause_ * 2, absl::Milliseconds(250)));
}

CondVar::TimePoint ToTimePoint(absl::Time deadline) {
  const absl::Duration left = std::clamp(deadline - absl::Now(), absl::ZeroDuration(), kForEver);
  return std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(left);
}

void Canceller::Cancel() {
  const MutexLock lock(mutex_);
  cancelled_ = true;
  if (cancel_) cancel_();
}

bool Canceller::cancelled() const {
  const MutexLock lock(mutex_);
  return cancelled_;
}

void Canceller::Watch(std::function<void()> cancel) {
  const MutexLock lock(mutex_);
  cancel_ = std::move(cancel);
  if (cancel_ && cancelled_) cancel_();
}

Connection::Connection(std::string address, const ClientOptions& options)
    : address_(std::move(address)), grpc_(std::make_unique<Grpc>(address_, options)) {}

Connection::~Connection() = default;

void Connection::Place(size_t index, size_t count) { grpc_->Place(index, count); }

absl::Duration Connection::Grace(size_t request_bytes) const {
  return kGrace + absl::Seconds(static_cast<double>(request_bytes + largest_reply_) /
                                kSlowestBytesPerSecond);
}

absl::StatusOr<Rope> Connection::Attempt(const char* method, const Rope& request,
                                         const CallOptions& options) {
  bool has_new_token = false;
  absl::StatusOr<Rope> reply = Send(method, request, options, has_new_token);
  return has_new_token ? Send(method, request, options, has_new_token) : reply;
}

absl::StatusOr<Rope> Connection::Send(const char* method, Rope request, const CallOptions& options,
                                      bool& has_new_token) {
  Completions completions;
  Context context(options.canceller);
  RR_ASSIGN_OR_RETURN(const auto channel, grpc_->ChannelFor(context));
  if (const absl::Duration left = std::max(options.deadline - absl::Now(), absl::ZeroDuration());
      left < kForEver) {
    if (options.timeout_field != 0) request.Append(EncodeTimeout(options.timeout_field, left));
    if (options.canceller == nullptr || options.must_end) {
      context.set_deadline(absl::ToChronoTime(absl::Now() + left + Grace(request.size())));
    }
  }
  const auto call = grpc::GenericStub(channel).PrepareUnaryCall(
      &context, absl::StrCat(kService, method), ToByteBuffer(request), completions.queue());
  call->StartCall();
  ByteBuffer reply;
  grpc::Status status;
  completions.Await([&](void* tag) { call->Finish(&reply, &status, tag); });
  has_new_token = grpc_->HasNewToken(context, status);
  if (!status.ok()) return grpc_->Diagnose(context, status);
  if (!reply.Valid()) return MalformedReply("the call ended without one");
  grpc_->NoteReply();
  if (reply.Length() > largest_reply_) largest_reply_ = reply.Length();
  return TrimmingHeapAfter(ToRope(reply));
}

absl::StatusOr<Rope> Connection::Call(const char* method, const Rope& request,
                                      const CallOptions& options) {
  for (Backoff backoff;;) {
    absl::StatusOr<Rope> reply = Attempt(method, request, options);
    if (!options.Retries(reply.status())) return reply;
    const absl::Duration left = options.deadline - absl::Now();
    if (left <= absl::ZeroDuration()) return reply;
    Pause(std::min(backoff.Next(), left));
  }
}

void Connection::Pause(absl::Duration duration) {
  const std::shared_ptr<grpc::Channel> channel = grpc_->channel();
  if (channel == nullptr || channel->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY) {
    return absl::SleepFor(duration);
  }
  channel->WaitForConnected(absl::ToChronoTime(absl::Now() + duration));
}

absl::StatusOr<std::unique_ptr<WriteCall>> Connection::StartWrite(Canceller& canceller) {
  auto call = std::make_unique<Grpc::Write>(*grpc_, canceller);
  RR_RETURN_IF_ERROR(call->Start());
  return call;
}

}  // namespace replayring::client
