#include "client/cpp/grpc_channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/support/channel_arguments.h>
#include <malloc.h>

#include <fstream>
#include <sstream>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "client/cpp/reply.h"
#include "common/wire/grpc_bytes.h"

namespace replayring::client {
namespace {

using grpc::ByteBuffer;

constexpr char kService[] = "/replayring.v1.ReplayService/";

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

std::string Joined(const grpc::SslCredentialsOptions& pems) {
  return absl::StrCat(pems.pem_root_certs, pems.pem_cert_chain, pems.pem_private_key);
}

// A call's context, which a Canceller can reach for as long as it exists.
class Context : public grpc::ClientContext {
 public:
  explicit Context(const CallTerms& terms) : canceller_(terms.canceller) {
    AddMetadata(kShardHeader, terms.place);
    if (!terms.token.empty()) AddMetadata("authorization", "Bearer " + terms.token);
    if (terms.give_up_at != absl::InfiniteFuture())
      set_deadline(absl::ToChronoTime(terms.give_up_at));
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
      return Unreachable(address, status.error_message());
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

class GrpcWrite final : public WriteCall {
 public:
  GrpcWrite(std::shared_ptr<grpc::Channel> channel, const std::string& address,
            const CallTerms& terms)
      : address_(address),
        channel_(std::move(channel)),
        context_(terms),
        stream_(grpc::GenericStub(channel_).PrepareCall(&context_, absl::StrCat(kService, "Write"),
                                                        completions_.queue())) {
    // If it fails, so do the other operations, and Finish says why.
    completions_.Await([&](void* tag) { stream_->StartCall(tag); });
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
    return ToRope(message);
  }
  absl::Status Finish() override {
    grpc::Status outcome;
    completions_.Await([&](void* tag) { stream_->Finish(&outcome, tag); });
    return context_.Translate(outcome, address_);
  }

 private:
  const std::string& address_;
  Completions completions_;
  std::shared_ptr<grpc::Channel> channel_;
  Context context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::Channel>> GrpcChannel::Open() {
  const MutexLock lock(mutex_);
  if (channel_ != nullptr) return channel_;
  grpc::ChannelArguments arguments = ChannelArguments();
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  if (tls_) {
    RR_ASSIGN_OR_RETURN(const grpc::SslCredentialsOptions pems, ReadPems(*tls_));
    pems_in_use_ = Joined(pems);
    credentials = grpc::SslCredentials(pems);
    if (!tls_->server_name.empty()) arguments.SetSslTargetNameOverride(tls_->server_name);
  }
  channel_ = grpc::CreateCustomChannel(address_, credentials, arguments);
  return channel_;
}

absl::StatusOr<Rope> GrpcChannel::Call(const char* method, const Rope& request,
                                       const CallTerms& terms) {
  RR_ASSIGN_OR_RETURN(const auto channel, Open());
  Completions completions;
  Context context(terms);
  const auto call = grpc::GenericStub(channel).PrepareUnaryCall(
      &context, absl::StrCat(kService, method), ToByteBuffer(request), completions.queue());
  call->StartCall();
  ByteBuffer reply;
  grpc::Status status;
  completions.Await([&](void* tag) { call->Finish(&reply, &status, tag); });
  RR_RETURN_IF_ERROR(context.Translate(status, address_));
  if (!reply.Valid()) return MalformedReply("the call ended without one");
  return TrimmingHeapAfter(ToRope(reply));
}

absl::StatusOr<std::unique_ptr<WriteCall>> GrpcChannel::StartWrite(const CallTerms& terms) {
  RR_ASSIGN_OR_RETURN(auto channel, Open());
  return std::make_unique<GrpcWrite>(std::move(channel), address_, terms);
}

void GrpcChannel::Pause(absl::Duration duration) {
  const std::shared_ptr<grpc::Channel> channel = [&] {
    const MutexLock lock(mutex_);
    return channel_;
  }();
  if (channel == nullptr || channel->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY) {
    return absl::SleepFor(duration);
  }
  channel->WaitForConnected(absl::ToChronoTime(absl::Now() + duration));
}

void GrpcChannel::Reset() {
  const MutexLock lock(mutex_);
  channel_ = nullptr;
}

void GrpcChannel::ResetIfCertificatesChanged() {
  if (!tls_) return;
  const auto pems = ReadPems(*tls_);
  const MutexLock lock(mutex_);
  if (pems.ok() && Joined(*pems) != pems_in_use_) channel_ = nullptr;
}

}  // namespace replayring::client
