#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "absl/status/statusor.h"
#include "server/table/waiters.h"
#include "tensor/rope.h"

namespace replayring {

// A unary call that may have to wait, as waiters.h describes.
struct WaitingCall {
  // Returns the serialized reply.
  std::function<absl::StatusOr<Rope>(std::shared_ptr<Waiter>, Wakeups&)> attempt;
  std::function<void(const Waiter&)> unpark;
  std::optional<double> timeout_seconds;
};

// What a handler makes of a request: the serialized reply, or a call that will give it.
using Answer = std::variant<Rope, WaitingCall>;

}  // namespace replayring
