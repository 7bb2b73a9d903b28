#include "client/cpp/connection.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "client/cpp/grpc_channel.h"
#include "client/cpp/local_channel.h"
#include "client/cpp/shared_memory.h"
#include "client/cpp/token.h"

namespace replayring::client {
namespace {

// Time for a reply to arrive after the daemon has stopped waiting.
constexpr absl::Duration kGrace = absl::Seconds(1);
constexpr double kSlowestBytesPerSecond = 20e6;
// Longer waits are the same as for ever, and would overflow a time point.
constexpr absl::Duration kForEver = absl::Seconds(100'000'000);

// The calls of a learner's loop. Others are too rare to gain from the local channel.
bool IsFrequent(absl::string_view method) {
  return method == "Sample" || method == "CanSample" || method == "Update" ||
         method == "UpdatePriorities" || method == "Acknowledge";
}

Bytes EncodeTimeout(int field, absl::Duration timeout) {
  constexpr int kFixed64 = 1;
  const double seconds = absl::ToDoubleSeconds(timeout);
  std::string encoded(1 + sizeof(seconds), static_cast<char>(field << 3 | kFixed64));
  std::memcpy(&encoded[1], &seconds, sizeof(seconds));
  return Bytes::Own(std::move(encoded));
}

}  // namespace

// Gives a transport's Write call the errors that unary calls have.
class Connection::Write final : public WriteCall {
 public:
  Write(Connection& connection, std::unique_ptr<WriteCall> call, std::string token)
      : connection_(connection), call_(std::move(call)), token_(std::move(token)) {}

  bool Send(const Rope& message) override { return call_->Send(message); }
  void StopSending() override { call_->StopSending(); }
  std::optional<Rope> Receive() override {
    std::optional<Rope> message = call_->Receive();
    if (message) connection_.has_answered_ = true;
    return message;
  }
  absl::Status Finish() override {
    const absl::Status outcome = call_->Finish();
    if (connection_.HasNewToken(token_, outcome))
      return absl::UnavailableError("the token was replaced");
    return connection_.Diagnose(outcome);
  }

 private:
  Connection& connection_;
  const std::unique_ptr<WriteCall> call_;
  const std::string token_;
};

absl::Duration Backoff::Next() {
  return std::exchange(pause_, std::min(pause_ * 2, absl::Milliseconds(250)));
}

CondVar::TimePoint ToTimePoint(absl::Time deadline) {
  const absl::Duration left = std::clamp(deadline - absl::Now(), absl::ZeroDuration(), kForEver);
  return std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(left);
}

Connection::Connection(std::string address, const ClientOptions& options)
    : address_(std::move(address)),
      has_tls_(options.tls.has_value()),
      token_(std::make_unique<Token>(options)),
      grpc_(std::make_unique<GrpcChannel>(address_, options.tls)),
      local_(options.shared_memory ? std::make_unique<LocalChannel>(address_, *grpc_) : nullptr),
      shared_memory_(options.shared_memory ? std::make_unique<SharedMemory>() : nullptr) {}

Connection::~Connection() = default;

void Connection::Place(size_t index, size_t count) {
  const MutexLock lock(mutex_);
  place_ = absl::StrCat(index, "/", count);
}

absl::Duration Connection::Grace(size_t request_bytes) const {
  return kGrace + absl::Seconds(static_cast<double>(request_bytes + largest_reply_) /
                                kSlowestBytesPerSecond);
}

absl::Time Connection::GiveUpTime(const CallOptions& options, size_t request_bytes) const {
  const absl::Time now = absl::Now();
  if (options.deadline - now >= kForEver || (options.canceller != nullptr && !options.must_end))
    return absl::InfiniteFuture();
  return std::max(options.deadline, now) + Grace(request_bytes);
}

absl::StatusOr<CallTerms> Connection::TermsOf(const CallOptions& options) {
  RR_ASSIGN_OR_RETURN(std::string token, token_->Get());
  const MutexLock lock(mutex_);
  return CallTerms{std::move(token), place_, GiveUpTime(options, 0), options.canceller};
}

bool Connection::HasNewToken(const std::string& used, const absl::Status& outcome) {
  return absl::IsUnauthenticated(outcome) && token_->Get().value_or(used) != used;
}

absl::Status Connection::Diagnose(const absl::Status& status) {
  const bool is_wrong_shard = ReasonOf(status) == Reason::kWrongShard;
  if (local_ != nullptr && (is_wrong_shard || absl::IsUnavailable(status))) local_->Forget();
  if (is_wrong_shard) {
    const absl::Status located = WithContext(status, "the daemon at " + address_);
    if (!has_answered_) return located;
    // The name has moved, and another shard has its old IP address.
    grpc_->Reset();
    return absl::UnavailableError(located.message());
  }
  if (!has_tls_ && !has_answered_ && absl::StrContains(status.message(), "Socket closed")) {
    return absl::UnavailableError(absl::StrCat(status.message(), "; does it need TLS?"));
  }
  if (absl::IsUnavailable(status)) grpc_->ResetIfCertificatesChanged();
  return status;
}

absl::StatusOr<Rope> Connection::Carry(const char* method, Rope request, const CallOptions& options,
                                       CallTerms terms) {
  std::unique_ptr<LocalStream> stream;
  if (local_ != nullptr && IsFrequent(method)) {
    RR_ASSIGN_OR_RETURN(stream, local_->Take(terms));
  }
  if (const absl::Duration left = std::max(options.deadline - absl::Now(), absl::ZeroDuration());
      left < kForEver && options.timeout_field != 0)
    request.Append(EncodeTimeout(options.timeout_field, left));
  const bool is_local = stream != nullptr && stream->MakeRoomFor(request.size());
  terms.give_up_at = GiveUpTime(options, request.size());
  absl::StatusOr<Rope> reply =
      is_local ? stream->Call(method, request, terms) : grpc_->Call(method, request, terms);
  if (stream != nullptr) local_->GiveBack(std::move(stream));
  return reply;
}

absl::StatusOr<Rope> Connection::Send(const char* method, const Rope& request,
                                      const CallOptions& options) {
  for (bool is_first = true;; is_first = false) {
    RR_ASSIGN_OR_RETURN(const CallTerms terms, TermsOf(options));
    absl::StatusOr<Rope> reply = Carry(method, request, options, terms);
    if (is_first && HasNewToken(terms.token, reply.status())) continue;
    if (!reply.ok()) return Diagnose(reply.status());
    has_answered_ = true;
    if (reply->size() > largest_reply_) largest_reply_ = reply->size();
    return reply;
  }
}

absl::StatusOr<Rope> Connection::Attempt(const char* method, const Rope& request,
                                         const CallOptions& options) {
  if (shared_memory_ == nullptr || absl::string_view(method) != "Sample")
    return Send(method, request, options);
  Rope lending = request;
  const SharedMemory::Loan loan = shared_memory_->Lend(lending);
  RR_ASSIGN_OR_RETURN(Rope reply, Send(method, lending, options));
  return shared_memory_->Complete(loan, std::move(reply),
                                  [&] { return Send("ShareMemory", {}, {absl::Now()}); });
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

void Connection::Pause(absl::Duration duration) { grpc_->Pause(duration); }

absl::StatusOr<std::unique_ptr<WriteCall>> Connection::StartWrite(Canceller& canceller) {
  RR_ASSIGN_OR_RETURN(const CallTerms terms, TermsOf({absl::InfiniteFuture(), 0, &canceller}));
  absl::StatusOr<std::unique_ptr<WriteCall>> call = std::unique_ptr<WriteCall>();
  if (local_ != nullptr) call = local_->StartWrite(terms);
  if (call.ok() && *call == nullptr) call = grpc_->StartWrite(terms);
  if (!call.ok()) return Diagnose(call.status());
  return std::make_unique<Write>(*this, *std::move(call), terms.token);
}

}  // namespace replayring::client
