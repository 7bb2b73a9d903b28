#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <variant>

#include "common/base/metered.h"
#include "common/base/rope.h"
#include "server/runtime/attempt.h"

namespace replayring {

struct Reply {
  Rope message;
  // It is sent once the journal's events up to this one are durable.
  uint64_t event = 0;
  // Room for the copies that sending it takes.
  Metered reserved;
};

// A call that may have to wait. It is attempted until it is done or fails, or its time is up.
struct WaitingCall {
  std::function<Attempt<Reply>(const Caller&)> attempt;
  // Takes a waiter out of all the lists that the attempts may have parked it in.
  std::function<void(const Waiter&)> unpark;
  std::optional<double> timeout_seconds;
};

// What a handler makes of a request: the reply, or a call that will give it.
using Answer = std::variant<Reply, WaitingCall>;

}  // namespace replayring
