#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "server/service/call.h"
#include "server/service/daemon.h"

namespace replayring {

struct UnaryMethod {
  // As in service.proto.
  const char* name;
  // The least that may call it.
  Role role;
  Attempt<Answer> (*serve)(Daemon& daemon, const Grant& grant, const Rope& request,
                           const Caller& caller);
};

// Every RPC but Write.
std::span<const UnaryMethod> UnaryMethods();

}  // namespace replayring
