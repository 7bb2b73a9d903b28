#include "server/service/unary_call.h"

#include <chrono>
#include <utility>
#include <variant>

#include "server/runtime/journal.h"

namespace replayring {
namespace {

using Clock = Executor::Clock;

// Longer than this is the same as for ever, and might overflow a time point.
constexpr double kMaxTimeoutSeconds = 1e9;
// A call whose time is up still waits for its turn, but looks this often whether that is all.
constexpr auto kOvertimeStep = std::chrono::milliseconds(10);

}  // namespace

UnaryCall::UnaryCall(const UnaryMethod& method, Daemon& daemon, Executors& executors,
                     std::shared_ptr<const Grant> grant, Rope request)
    : method_(method),
      daemon_(daemon),
      executors_(executors),
      grant_(std::move(grant)),
      request_(std::move(request)) {}

Attempt<Done> UnaryCall::Try(const Caller& caller) {
  if (!call_) {
    RR_ASSIGN_OR_WAIT(Answer answer,
                      method_.serve(daemon_, *grant_, request_, {nullptr, caller.must_be_quick}));
    request_ = {};
    if (auto* reply = std::get_if<Reply>(&answer)) {
      reply_ = std::move(*reply);
      return Done();
    }
    call_ = std::get<WaitingCall>(std::move(answer));
    if (const double seconds = call_->timeout_seconds.value_or(kMaxTimeoutSeconds);
        seconds < kMaxTimeoutSeconds) {
      deadline_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                     std::chrono::duration<double>(seconds));
    }
  }
  RR_ASSIGN_OR_WAIT(reply_, call_->attempt(caller));
  return Done();
}

bool UnaryCall::IsDurable() const {
  const Journal* journal = daemon_.environment.journal;
  return journal == nullptr || reply_->event <= journal->durable();
}

std::optional<absl::StatusOr<Reply>> UnaryCall::TryHere() {
  Attempt<Done> attempt = Try({nullptr, /*must_be_quick=*/true});
  if (attempt.is_done() && !IsDurable()) return std::nullopt;
  if (attempt.is_done()) return absl::StatusOr<Reply>(*std::move(reply_));
  const Waiting* waiting = attempt.waiting();
  if (waiting != nullptr &&
      (waiting->kind != Waiting::Kind::kCondition || call_->timeout_seconds != 0))
    return std::nullopt;
  return std::move(attempt).OrTimeout().status();
}

void UnaryCall::Continue(OnEnd on_end, std::function<bool()> has_left) {
  has_left_ = std::move(has_left);
  on_end_ = std::move(on_end);
  strand_.Run([self = shared_from_this()] { self->Step(/*must_be_quick=*/true); });
}

void UnaryCall::Wake() {
  strand_.Post(executors_.quick,
               [self = shared_from_this()] { self->Step(/*must_be_quick=*/true); });
}

void UnaryCall::Cancel() {
  is_cancelled_ = true;
  Wake();
}

void UnaryCall::Step(bool must_be_quick) {
  if (on_end_ == nullptr) return;
  if (is_cancelled_ || (has_left_ && has_left_())) return End(absl::CancelledError());
  if (!reply_) {
    Attempt<Done> attempt = Try({shared_from_this(), must_be_quick});
    if (const Waiting* waiting = attempt.waiting()) return Wait(*waiting);
    if (!attempt.is_done()) return End(std::move(attempt).OrTimeout().status());
  }
  if (!IsDurable()) {
    // The call has had its effect, so from here on only its transport's deadline ends the wait.
    if (call_) std::exchange(call_, {})->unpark(*this);
    Journal& journal = *daemon_.environment.journal;
    journal.Hurry();
    if (!journal.AwaitDurable(reply_->event, shared_from_this())) return;
  }
  End(*std::move(reply_));
}

void UnaryCall::Wait(const Waiting& waiting) {
  if (waiting.kind == Waiting::Kind::kThread) {
    return strand_.Post(executors_.slow,
                        [self = shared_from_this()] { self->Step(/*must_be_quick=*/false); });
  }
  if (!deadline_) return;
  const Clock::time_point now = Clock::now();
  if (now >= *deadline_ && waiting.kind == Waiting::Kind::kCondition)
    return End(waiting.TimedOut());
  if (timer_ && timer_->first > now) return;
  timer_ = executors_.quick.PostAt(now < *deadline_ ? *deadline_ : now + kOvertimeStep,
                                   [weak = weak_from_this()] {
                                     if (const auto self = weak.lock()) self->Wake();
                                   });
}

void UnaryCall::End(absl::StatusOr<Reply> outcome) {
  if (timer_) executors_.quick.Cancel(*timer_);
  if (call_) std::exchange(call_, {})->unpark(*this);
  if (Journal* journal = daemon_.environment.journal) journal->Unpark(*this);
  has_left_ = nullptr;
  std::exchange(on_end_, nullptr)(std::move(outcome));
}

}  // namespace replayring
