#pragma once

#include <cstdint>
#include <utility>

#include "server/runtime/wait_list.h"

namespace replayring {

// For work that goes on while its table's lock is free. It is a readers-writer lock for which no
// thread waits: a call that cannot have its turn parks, and calls get their turns in order. Its
// owner guards it with a lock.
class Turns {
 public:
  enum class Kind : uint8_t { kShared, kExclusive };

  // It must end under the owner's lock.
  class Turn {
   public:
    Turn() = default;
    Turn(Turns& turns, Kind kind) : turns_(&turns), kind_(kind) {}
    Turn(Turn&& other) noexcept
        : turns_(std::exchange(other.turns_, nullptr)), kind_(other.kind_) {}
    Turn& operator=(Turn&& other) noexcept;
    ~Turn();

   private:
    Turns* turns_ = nullptr;
    Kind kind_ = Kind::kShared;
  };

  Attempt<Turn> Take(Kind kind, const Caller& caller);
  void Unpark(const Waiter* waiter);

 private:
  bool IsFreeFor(Kind kind) const;
  void WakeNext();

  int shared_ = 0;
  bool is_exclusive_ = false;
  WaitList<Kind> line_;
};

}  // namespace replayring
