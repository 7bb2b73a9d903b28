#pragma once

#include <optional>

#include "absl/time/time.h"

namespace replayring::client {

// How long a call may wait. Empty means the client's timeout, and absl::InfiniteDuration() for
// ever.
using Timeout = std::optional<absl::Duration>;

}  // namespace replayring::client
