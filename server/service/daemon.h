#pragma once

#include "server/parameters/parameter_store.h"
#include "server/runtime/environment.h"
#include "server/runtime/log_limiter.h"
#include "server/service/access.h"
#include "server/service/connection_limit.h"
#include "server/service/local_tickets.h"
#include "server/service/membership.h"
#include "server/table/catalog.h"

namespace replayring {

class Persistence;
class SharedBuffers;

// All that RPCs act on.
struct Daemon {
  explicit Daemon(const Environment& environment, std::vector<std::string> shards = {})
      : environment(environment),
        catalog(environment),
        parameters(environment),
        membership(catalog, std::move(shards)) {}

  // While it is not OK, calls fail with it, and so do those that wait.
  void SetStatus(const absl::Status& status) {
    catalog.SetStatus(status);
    parameters.SetStatus(status);
  }

  const Environment& environment;
  Catalog catalog;
  ParameterStore parameters;
  Membership membership;
  // For the warning of calls that take one shard for the whole.
  LogLimiter unsharded_callers;
  Access access;
  ConnectionLimit connections{environment};
  LocalTickets local_tickets{environment};
  // Null if there are none.
  SharedBuffers* shared_buffers = nullptr;
  // With a data folder, it is set before the status becomes OK.
  Persistence* persistence = nullptr;
};

}  // namespace replayring
