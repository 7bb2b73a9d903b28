#include "server/service/write_call.h"

#include <utility>

#include "common/wire/envelope.h"

namespace replayring {

template <typename Task>
void WriteCall::Run(Task task) {
  strand_.Run([self = shared_from_this(), task = std::move(task)] { task(); });
}

void WriteCall::Start() {
  Run([this] {
    if (outcome_) return;
    const auto grant = transport_.Admit();
    grant.ok() ? transport_.Receive() : End(grant.status());
  });
}

void WriteCall::OnMessage(std::optional<Rope> message) {
  Run([this, message = std::move(message)] {
    if (outcome_) return;
    if (!message) return Proceed(WriteSession::State::kClosed);
    // A writer may stay for days, and its token be withdrawn meanwhile.
    const auto grant = transport_.Admit();
    if (!grant.ok()) return End(grant.status());
    Proceed(session_.Receive(*message, **grant, {shared_from_this(), /*must_be_quick=*/true}));
  });
}

void WriteCall::OnSent(bool ok) {
  Run([this, ok] {
    is_sending_ = false;
    is_broken_ = is_broken_ || !ok;
    ok ? Respond() : End(absl::CancelledError());
  });
}

void WriteCall::Cancel() {
  Run([this] {
    is_broken_ = true;
    End(absl::CancelledError());
  });
}

void WriteCall::Abort(absl::Status error) {
  Run([this, error = std::move(error)] { End(error); });
}

void WriteCall::DurabilityWaiter::Wake() {
  call_.strand_.Post(call_.executors_.quick, [self = call_.shared_from_this()] {
    self->awaits_disk_ = false;
    if (!self->outcome_) self->CatchUp();
  });
}

void WriteCall::ResumeOn(Executor& executor) {
  strand_.Post(executor, [self = shared_from_this(), is_quick = &executor == &executors_.quick] {
    if (self->outcome_ || !self->session_.has_message()) return;
    self->Proceed(self->session_.Resume({self, is_quick}));
  });
}

void WriteCall::Proceed(Attempt<WriteSession::State> attempt) {
  if (const Waiting* waiting = attempt.waiting()) {
    return waiting->kind == Waiting::Kind::kThread ? ResumeOn(executors_.slow) : CatchUp();
  }
  const absl::StatusOr<WriteSession::State> state = std::move(attempt).OrTimeout();
  if (ReasonOf(state.status()) == Reason::kDropped) {
    // Unless it is told that they are durable, the writer would resend the dropped records.
    ending_ = state.status();
  } else if (!state.ok()) {
    return End(state.status());
  } else if (*state == WriteSession::State::kClosed) {
    ending_ = absl::OkStatus();
  } else {
    transport_.Receive();
  }
  CatchUp();
}

void WriteCall::CatchUp() {
  if (!awaits_disk_) awaits_disk_ = !session_.CatchUp({shared_from_this(), &durability_waiter_});
  ending_ && !awaits_disk_ ? End(*ending_) : Respond();
}

void WriteCall::End(const absl::Status& status) {
  if (is_finished_) return;
  if (!outcome_) outcome_ = status;
  session_.Unpark(*this);
  session_.Unpark(durability_waiter_);
  // The writer need not resend what has been stored, or has become durable meanwhile.
  session_.CatchUp(nullptr);
  session_.ReportProgress();
  Respond();
}

// Sends what there is to say, and after the last of it finishes the call.
void WriteCall::Respond() {
  if (is_sending_ || is_finished_) return;
  if (const auto response = session_.TakeResponse(); response && !is_broken_) {
    is_sending_ = true;
    transport_.Send(Seal(*response));
  } else if (outcome_) {
    is_finished_ = true;
    transport_.Conclude(*outcome_);
  }
}

}  // namespace replayring
