#include "client/cpp/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/impl/rpc_method.h>
#include <grpcpp/support/channel_arguments.h>
#include <grpcpp/support/sync_stream.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/time/clock.h"
#include "tensor/grpc_bytes.h"

namespace replayring::client {
namespace {

using grpc::ByteBuffer;
using grpc::internal::RpcMethod;

constexpr char kService[] = "/replayring.v1.ReplayService/";
// Time for a reply to arrive after the daemon has stopped waiting.
constexpr absl::Duration kGrace = absl::Seconds(1);
constexpr double kSlowestBytesPerSecond = 20e6;
// Longer waits are the same as for ever, and would overflow a time point.
constexpr absl::Duration kForEver = absl::Seconds(100'000'000);

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // A daemon that has moved keeps its name, and the default is to look again after 30 s.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // Notices a daemon that vanished without closing the connection.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Our own retries need no second copy of each request.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

// A call's context, which a Canceller can reach for as long as it exists.
class Context : public grpc::ClientContext {
 public:
  Context(const std::string& token, Canceller* canceller) : canceller_(canceller) {
    if (!token.empty()) AddMetadata("authorization", "Bearer " + token);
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
    if (code == absl::StatusCode::kDeadlineExceeded) {
      return Error(Reason::kTimeout, "timed out waiting for the daemon at ", address, " to answer");
    }
    return {code, status.error_message()};
  }

 private:
  Canceller* canceller_;
};

// The two uses of grpc::internal here are those of generated stubs, with bytes for messages.
class GrpcWriteCall final : public WriteCall {
 public:
  GrpcWriteCall(grpc::Channel& channel, std::string address, const std::string& token,
                Canceller& canceller)
      : address_(std::move(address)),
        path_(absl::StrCat(kService, "Write")),
        context_(token, &canceller),
        stream_(grpc::internal::ClientReaderWriterFactory<ByteBuffer, ByteBuffer>::Create(
            &channel, RpcMethod(path_.c_str(), RpcMethod::BIDI_STREAMING), &context_)) {}

  bool Send(const Rope& message) override { return stream_->Write(ToByteBuffer(message)); }
  void StopSending() override { stream_->WritesDone(); }
  std::optional<Rope> Receive() override {
    ByteBuffer message;
    return stream_->Read(&message) ? std::optional(ToRope(message)) : std::nullopt;
  }
  absl::Status Finish() override { return context_.Translate(stream_->Finish(), address_); }

 private:
  std::string address_;
  std::string path_;
  Context context_;
  std::unique_ptr<grpc::ClientReaderWriter<ByteBuffer, ByteBuffer>> stream_;
};

Bytes EncodeTimeout(int field, absl::Duration timeout) {
  constexpr int kFixed64 = 1;
  const double seconds = absl::ToDoubleSeconds(timeout);
  std::string encoded(1 + sizeof(seconds), static_cast<char>(field << 3 | kFixed64));
  std::memcpy(&encoded[1], &seconds, sizeof(seconds));
  return Bytes::Own(std::move(encoded));
}

}  // namespace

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

struct Connection::Grpc {
  std::shared_ptr<grpc::Channel> channel;
  std::string token;
};

Connection::Connection(const std::string& address, const std::string& token)
    : address_(address), grpc_(std::make_unique<Grpc>(Grpc{OpenChannel(address), token})) {}

Connection::~Connection() = default;

absl::StatusOr<Rope> Connection::Attempt(const char* method, Rope request,
                                         const CallOptions& options) {
  Context context(grpc_->token, options.canceller);
  if (const absl::Duration left = std::max(options.deadline - absl::Now(), absl::ZeroDuration());
      left < kForEver) {
    if (options.timeout_field != 0) request.Append(EncodeTimeout(options.timeout_field, left));
    const auto bytes = static_cast<double>(request.size() + largest_reply_);
    const absl::Duration grace = kGrace + absl::Seconds(bytes / kSlowestBytesPerSecond);
    // A call that can be cancelled need never cut off a reply that is on its way.
    if (options.canceller == nullptr)
      context.set_deadline(absl::ToChronoTime(absl::Now() + left + grace));
  }
  const std::string path = absl::StrCat(kService, method);
  ByteBuffer reply;
  const grpc::Status status = grpc::internal::BlockingUnaryCall(
      grpc_->channel.get(), RpcMethod(path.c_str(), RpcMethod::NORMAL_RPC), &context,
      ToByteBuffer(request), &reply);
  RR_RETURN_IF_ERROR(context.Translate(status, address_));
  if (reply.Length() > largest_reply_) largest_reply_ = reply.Length();
  return ToRope(reply);
}

absl::StatusOr<Rope> Connection::Call(const char* method, const Rope& request,
                                      google::protobuf::MessageLite& response,
                                      const CallOptions& options) {
  for (Backoff backoff;;) {
    const absl::StatusOr<Rope> reply = Attempt(method, request, options);
    if (reply.ok()) return Unseal(*reply, response);
    const absl::Duration left = options.deadline - absl::Now();
    if (!IsTransient(reply.status()) || left <= absl::ZeroDuration()) return reply.status();
    Pause(std::min(backoff.Next(), left));
  }
}

void Connection::Pause(absl::Duration duration) {
  if (grpc_->channel->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY)
    return absl::SleepFor(duration);
  grpc_->channel->WaitForConnected(absl::ToChronoTime(absl::Now() + duration));
}

std::unique_ptr<WriteCall> Connection::StartWrite(Canceller& canceller) {
  return std::make_unique<GrpcWriteCall>(*grpc_->channel, address_, grpc_->token, canceller);
}

}  // namespace replayring::client
