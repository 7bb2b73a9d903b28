#pragma once

#include <atomic>
#include <cstdint>

#include "common/base/descriptor.h"
#include "server/runtime/environment.h"
#include "server/runtime/log_limiter.h"

namespace replayring {

// Keeps connections from taking the process's last descriptors, which the data folder and health
// probes need. Thread-safe.
//
// It counts nothing. The system hands out the lowest free number, so a connection with a high one
// shows that all below it are taken.
class ConnectionLimit {
 public:
  enum class Purpose : uint8_t { kService, kHealth };

  explicit ConnectionLimit(const Environment& environment) : environment_(environment) {}

  // The listener's next connection. The result is negative if there is none, or if it was refused.
  Descriptor Accept(const Descriptor& listener, Purpose purpose);

  // The descriptors that connections may take, and those that are open now.
  static int64_t Allowed(Purpose purpose = Purpose::kService);
  static int64_t CountOpen();
  static bool IsReached();

  int64_t refused() const { return refused_; }

 private:
  const Environment& environment_;
  LogLimiter limiter_;
  std::atomic<int64_t> refused_ = 0;
};

}  // namespace replayring
