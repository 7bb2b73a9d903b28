#pragma once

// A message as a small protobuf header and its `data` field, which is never parsed or copied.

#include <google/protobuf/message_lite.h>

#include "absl/status/statusor.h"
#include "common/base/rope.h"

namespace replayring {

inline constexpr size_t kDataAlignment = 64;

// The zeros that lead from `offset` to the next multiple of kDataAlignment.
Bytes PaddingAfter(size_t offset);

// The serialized `header`, then `data` as its field 15 at an aligned offset. `front` is fields that
// come before the header's, and are serialized already.
Rope Seal(const google::protobuf::MessageLite& header, const Rope& data = {},
          std::string front = {});

// Parses all of `message` but its field 15 into `header`, and returns that field.
absl::StatusOr<Rope> Unseal(const Rope& message, google::protobuf::MessageLite& header);

}  // namespace replayring
