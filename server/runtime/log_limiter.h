#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "common/base/mutex.h"

namespace replayring {

// Lets each kind of message into the log once a minute. Thread-safe.
class LogLimiter {
 public:
  // Nothing if the message is to be left out, and otherwise what to append to it. Kinds are kept
  // for ever, so users' text must not be part of one.
  std::optional<std::string> Admit(const std::string& kind, int64_t now_micros);

 private:
  struct History {
    int64_t logged_at;
    int64_t left_out;
  };

  Mutex mutex_;
  std::map<std::string, History> kinds_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
