#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "common/base/mutex.h"

namespace replayring::client {

// The token that a client was given, or the one that its token file holds. Thread-safe.
class Token {
 public:
  explicit Token(const ClientOptions& options);

  // Empty if the client has none.
  absl::StatusOr<std::string> Get();

 private:
  const std::string given_;
  const std::string path_;
  Mutex mutex_;
  std::string last_read_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring::client
