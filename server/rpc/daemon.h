#pragma once

#include "server/table/catalog.h"
#include "server/table/environment.h"
#include "server/table/parameter_store.h"

namespace replayring {

// All that RPCs act on.
struct Daemon {
  explicit Daemon(const Environment& environment)
      : environment(environment), catalog(environment), parameters(environment) {}

  const Environment& environment;
  Catalog catalog;
  ParameterStore parameters;
};

}  // namespace replayring
