#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/service/daemon.h"
#include "server/service/gate.h"

namespace replayring {

// Serves Prometheus metrics over HTTP. Thread-safe.
class Metrics {
 public:
  // `daemon` must outlive the result, and the result must outlive its observers.
  static absl::StatusOr<std::unique_ptr<Metrics>> Start(const std::string& address, Daemon& daemon);
  virtual ~Metrics() = default;

  // With the real port.
  virtual std::string address() const = 0;
  virtual Gate::Observer ObserverOf(const char* method) = 0;
};

}  // namespace replayring
