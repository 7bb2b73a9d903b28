#pragma once

#include <deque>
#include <functional>

#include "server/runtime/executor.h"
#include "server/service/gate.h"
#include "server/service/methods.h"
#include "server/transport/receive_quota.h"

namespace replayring {

// What all calls share, over gRPC and over the local channel.
struct Transport {
  // observer_of(method) may return null.
  Transport(Daemon& daemon, const std::function<Gate::Observer(const char*)>& observer_of)
      : daemon(daemon),
        quota(daemon),
        write_gate("Write", Role::kActor, daemon, observer_of("Write")) {
    for (const UnaryMethod& method : UnaryMethods()) {
      unary_gates.emplace_back(method.name, method.role, daemon, observer_of(method.name));
    }
  }

  Gate& GateOf(const UnaryMethod& method) { return unary_gates[&method - UnaryMethods().data()]; }

  Daemon& daemon;
  ReceiveQuota quota;
  std::deque<Gate> unary_gates;
  Gate write_gate;
  Executors executors;
};

}  // namespace replayring
