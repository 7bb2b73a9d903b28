#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "absl/status/statusor.h"
#include "common/base/rope.h"
#include "server/runtime/waiters.h"

namespace replayring {

struct Reply {
  Rope message;
  // It is sent once the journal's events up to this one are durable.
  uint64_t event = 0;
};

// A unary call that may have to wait, as waiters.h describes.
struct WaitingCall {
  std::function<absl::StatusOr<Reply>(std::shared_ptr<Waiter>, Wakeups&)> attempt;
  std::function<void(const Waiter&)> unpark;
  std::optional<double> timeout_seconds;
};

// What a handler makes of a request: the reply, or a call that will give it.
using Answer = std::variant<Reply, WaitingCall>;

}  // namespace replayring
