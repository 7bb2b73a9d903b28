#include "server/transport/unary_reactor.h"

#include <grpcpp/alarm.h>

#include <chrono>
#include <memory>
#include <utility>

#include "common/base/mutex.h"
#include "common/wire/grpc_bytes.h"

namespace replayring {
namespace {

// Longer than this is the same as for ever, and might overflow a time point.
constexpr double kMaxTimeoutSeconds = 1e9;

void Send(const absl::StatusOr<Reply>& reply, const Gate::Pass& pass, grpc::ByteBuffer& response,
          grpc::ServerUnaryReactor& reactor) {
  if (reply.ok()) response = ToByteBuffer(reply->message);
  reactor.Finish(pass.Conclude(reply.status()));
}

bool MustWait(const absl::StatusOr<Reply>& reply) {
  return ReasonOf(reply.status()) == Reason::kTimeout;
}

bool IsDurable(const absl::StatusOr<Reply>& reply, const Journal* journal) {
  return !reply.ok() || journal == nullptr || reply->event <= journal->durable();
}

// Owns itself until gRPC is done with it. A wait list may hold it for longer.
class WaitingReactor final : public grpc::ServerUnaryReactor, public Waiter {
 public:
  // It starts with either a call that must wait, or a reply that is not yet durable.
  WaitingReactor(WaitingCall call, std::optional<Reply> reply, const Gate::Pass& pass,
                 grpc::ByteBuffer& response)
      : pass_(pass),
        response_(response),
        call_(std::move(call)),
        journal_(pass.daemon().environment.journal),
        reply_(std::move(reply)) {}

  static WaitingReactor* Start(const std::shared_ptr<WaitingReactor>& reactor, Wakeups& wakeups) {
    const MutexLock lock(reactor->mutex_);
    reactor->self_ = reactor;
    if (const double seconds = reactor->call_.timeout_seconds.value_or(kMaxTimeoutSeconds);
        seconds < kMaxTimeoutSeconds) {
      reactor->SetAlarm(seconds);
    }
    wakeups.Add(reactor);
    return reactor.get();
  }

  void Wake(Wakeups& wakeups) override {
    const MutexLock lock(mutex_);
    if (finished_) return;
    const absl::StatusOr<Reply> reply = reply_ ? *reply_ : call_.attempt(self_, wakeups);
    if (!MustWait(reply)) EndOnceDurable(reply);
  }

  void OnCancel() override {
    const MutexLock lock(mutex_);
    if (finished_) return;
    reply_ ? journal_->Unpark(*this) : call_.unpark(*this);
    End(absl::CancelledError());
  }

  void OnDone() override {
    std::shared_ptr<WaitingReactor> last;
    const MutexLock lock(mutex_);
    last = std::move(self_);
  }

 private:
  void SetAlarm(double seconds) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto wait = std::chrono::duration_cast<std::chrono::system_clock::duration>(
        std::chrono::duration<double>(seconds));
    alarm_.Set(std::chrono::system_clock::now() + wait, [weak = std::weak_ptr(self_)](bool rang) {
      if (const auto reactor = rang ? weak.lock() : nullptr) reactor->Expire();
    });
  }

  // One last attempt, which either succeeds or says what the call is waiting for by now.
  void Expire() {
    Wakeups wakeups;
    const MutexLock lock(mutex_);
    if (finished_ || reply_) return;
    call_.unpark(*this);
    EndOnceDurable(call_.attempt(nullptr, wakeups));
  }

  // The call has had its effect, so from here on only gRPC's deadline ends the wait.
  void EndOnceDurable(const absl::StatusOr<Reply>& reply) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (IsDurable(reply, journal_)) return End(reply);
    reply_ = *reply;
    journal_->Hurry();
    // A wakeup for the call itself may still be on its way.
    journal_->Unpark(*this);
    if (journal_->AwaitDurable(reply->event, self_)) End(reply);
  }

  void End(const absl::StatusOr<Reply>& reply) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    finished_ = true;
    Send(reply, pass_, response_, *this);
  }

  const Gate::Pass pass_;
  grpc::ByteBuffer& response_;
  const WaitingCall call_;
  Journal* const journal_;
  grpc::Alarm alarm_;
  Mutex mutex_;
  std::optional<Reply> reply_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<WaitingReactor> self_ ABSL_GUARDED_BY(mutex_);
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

grpc::ServerUnaryReactor* StartUnary(const UnaryMethod& method, const Gate::Pass& pass,
                                     const grpc::ByteBuffer& request, grpc::ByteBuffer& response) {
  Wakeups wakeups;
  // gRPC also calls us for a call that ended before its request came, which is not an empty one.
  const auto grant = request.Valid() ? pass.Admit() : absl::CancelledError("no request came");
  absl::StatusOr<Answer> answer =
      grant.ok() ? method.serve(pass.daemon(), **grant, ToRope(request), wakeups) : grant.status();
  const auto wait = [&](WaitingCall call, std::optional<Reply> reply) {
    return WaitingReactor::Start(
        std::make_shared<WaitingReactor>(std::move(call), std::move(reply), pass, response),
        wakeups);
  };
  absl::StatusOr<Reply> reply;
  if (!answer.ok()) {
    reply = answer.status();
  } else if (auto* call = std::get_if<WaitingCall>(&*answer)) {
    reply = call->attempt(nullptr, wakeups);
    if (MustWait(reply) && call->timeout_seconds != 0) return wait(std::move(*call), {});
  } else {
    reply = std::get<Reply>(*std::move(answer));
  }
  if (!IsDurable(reply, pass.daemon().environment.journal)) return wait({}, *std::move(reply));
  // gRPC's own reactor ends without a hop to another thread.
  grpc::ServerUnaryReactor* reactor = pass.context().DefaultReactor();
  Send(reply, pass, response, *reactor);
  return reactor;
}

}  // namespace replayring
