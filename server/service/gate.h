#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "server/runtime/log_limiter.h"
#include "server/service/daemon.h"

namespace replayring {

// The start and the end of every call of one method, whatever its transport. Thread-safe.
class Gate {
 public:
  // Takes the outcome of a call, and the seconds until it was known.
  using Observer = std::function<void(const absl::Status&, double)>;

  // `observe` may be null.
  Gate(const char* method, Role role, Daemon& daemon, Observer observe)
      : method_(method), role_(role), daemon_(daemon), observe_(std::move(observe)) {}

  // Checks the caller's token, its role and its view of the shards, as they are now. The two are
  // the values of its headers, or empty.
  absl::StatusOr<std::shared_ptr<const Grant>> Admit(absl::string_view authorization,
                                                     absl::string_view shard) const;

  // Counts and logs the outcome, and returns the message for the caller.
  std::string Conclude(const absl::Status& status, std::chrono::steady_clock::time_point arrived,
                       absl::FunctionRef<std::string()> peer);

 private:
  const char* method_;
  Role role_;
  Daemon& daemon_;
  Observer observe_;
  LogLimiter limiter_;
};

}  // namespace replayring
