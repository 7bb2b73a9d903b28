#include "server/runtime/turns.h"

namespace replayring {

Turns::Turn& Turns::Turn::operator=(Turn&& other) noexcept {
  std::swap(turns_, other.turns_);
  std::swap(kind_, other.kind_);
  return *this;
}

Turns::Turn::~Turn() {
  if (turns_ == nullptr) return;
  kind_ == Kind::kShared ? void(--turns_->shared_) : void(turns_->is_exclusive_ = false);
  turns_->WakeNext();
}

bool Turns::IsFreeFor(Kind kind) const {
  return !is_exclusive_ && (kind == Kind::kShared || shared_ == 0);
}

void Turns::WakeNext() {
  if (!line_.empty() && IsFreeFor(line_.entries().front().need)) line_.WakeFirst();
}

Attempt<Turns::Turn> Turns::Take(Kind kind, const Caller& caller) {
  if (!IsFreeFor(kind) || line_.HasOthersBefore(caller.waiter.get())) {
    line_.Park(caller.waiter, kind);
    return Waiting::ForTurn();
  }
  kind == Kind::kShared ? void(++shared_) : void(is_exclusive_ = true);
  Unpark(caller.waiter.get());
  return Turn(*this, kind);
}

void Turns::Unpark(const Waiter* waiter) {
  if (line_.Unpark(waiter)) WakeNext();
}

}  // namespace replayring
