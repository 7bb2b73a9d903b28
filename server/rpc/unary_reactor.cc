#include "server/rpc/unary_reactor.h"

#include <grpcpp/alarm.h>

#include <chrono>
#include <memory>
#include <utility>

#include "server/rpc/grpc_status.h"
#include "tensor/grpc_bytes.h"
#include "tensor/mutex.h"

namespace replayring {
namespace {

// Longer than this is the same as for ever, and might overflow a time point.
constexpr double kMaxTimeoutSeconds = 1e9;

void Reply(const absl::StatusOr<Rope>& reply, grpc::CallbackServerContext& context,
           grpc::ByteBuffer& response, grpc::ServerUnaryReactor& reactor) {
  if (reply.ok()) response = ToByteBuffer(*reply);
  reactor.Finish(ToGrpcStatus(reply.status(), context));
}

bool MustWait(const absl::StatusOr<Rope>& reply) {
  return ReasonOf(reply.status()) == Reason::kTimeout;
}

// Owns itself until gRPC is done with it. A wait list may hold it for longer.
class WaitingReactor final : public grpc::ServerUnaryReactor, public Waiter {
 public:
  WaitingReactor(WaitingCall call, grpc::CallbackServerContext& context, grpc::ByteBuffer& response)
      : context_(context), response_(response), call_(std::move(call)) {}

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
    const absl::StatusOr<Rope> reply = call_.attempt(self_, wakeups);
    if (!MustWait(reply)) End(reply);
  }

  void OnCancel() override {
    const MutexLock lock(mutex_);
    if (finished_) return;
    call_.unpark(*this);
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
    if (finished_) return;
    call_.unpark(*this);
    End(call_.attempt(nullptr, wakeups));
  }

  void End(const absl::StatusOr<Rope>& reply) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    finished_ = true;
    Reply(reply, context_, response_, *this);
  }

  grpc::CallbackServerContext& context_;
  grpc::ByteBuffer& response_;
  const WaitingCall call_;
  grpc::Alarm alarm_;
  Mutex mutex_;
  std::shared_ptr<WaitingReactor> self_ ABSL_GUARDED_BY(mutex_);
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

grpc::ServerUnaryReactor* StartUnary(const UnaryMethod& method, Daemon& daemon,
                                     grpc::CallbackServerContext& context,
                                     const grpc::ByteBuffer& request, grpc::ByteBuffer& response) {
  Wakeups wakeups;
  absl::StatusOr<Answer> answer = method.serve(daemon, ToRope(request), wakeups);
  absl::StatusOr<Rope> reply;
  if (!answer.ok()) {
    reply = answer.status();
  } else if (auto* call = std::get_if<WaitingCall>(&*answer)) {
    reply = call->attempt(nullptr, wakeups);
    if (MustWait(reply) && call->timeout_seconds != 0) {
      return WaitingReactor::Start(
          std::make_shared<WaitingReactor>(std::move(*call), context, response), wakeups);
    }
  } else {
    reply = std::get<Rope>(*std::move(answer));
  }
  // gRPC's own reactor ends without a hop to another thread.
  grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
  Reply(reply, context, response, *reactor);
  return reactor;
}

}  // namespace replayring
