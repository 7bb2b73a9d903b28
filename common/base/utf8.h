#pragma once

#include <cstddef>

#include "absl/strings/string_view.h"

namespace replayring {

// How many bytes at the front are UTF-8 that protobuf reads back. Its own check is not public.
size_t Utf8Prefix(absl::string_view text);

}  // namespace replayring
