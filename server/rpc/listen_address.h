#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace replayring {

// HOST:PORT or unix:PATH.
struct ListenAddress {
  // Also checks that the address can be bound. gRPC would not say why it cannot, and would take a
  // Unix socket away from a daemon that is running.
  static absl::StatusOr<ListenAddress> Probe(const std::string& text);

  bool is_unix() const;
  // What clients connect to, once `port` has been bound.
  std::string WithPort(int port) const;

  std::string text;
  // Whether only this machine can reach it.
  bool is_local = true;
};

}  // namespace replayring
