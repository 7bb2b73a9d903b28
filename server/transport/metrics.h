#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/service/daemon.h"

namespace replayring {

// Serves Prometheus metrics over HTTP. Thread-safe.
class Metrics {
 public:
  // Takes the outcome of a call, and the seconds until it was known.
  using Observer = std::function<void(const absl::Status&, double)>;

  // `daemon` must outlive the result, and that its observers.
  static absl::StatusOr<std::unique_ptr<Metrics>> Start(const std::string& address, Daemon& daemon);
  virtual ~Metrics() = default;

  // With the real port.
  virtual std::string address() const = 0;
  virtual Observer ObserverOf(const char* method) = 0;
};

}  // namespace replayring
