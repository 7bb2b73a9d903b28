#pragma once

// The frames of the local channel, which docs/protocol.md describes.

#include <cstddef>
#include <cstdint>

namespace replayring {

inline constexpr size_t kMaxInlineRequestBytes = size_t{256} << 10;
inline constexpr size_t kMaxFrameNameBytes = 64;

// The frames that are no call.
inline constexpr char kHelloFrame[] = "Hello";
inline constexpr char kTokenFrame[] = "Token";
inline constexpr char kShardFrame[] = "Shard";

// The name and the body follow it.
struct RequestFrame {
  uint32_t body_bytes = 0;
  uint16_t name_bytes = 0;
  // 1 if the body is a LentRequest.
  uint16_t is_lent = 0;
};

struct LentRequest {
  uint64_t buffer = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// The body follows it.
struct ReplyFrame {
  uint32_t body_bytes = 0;
  uint16_t code = 0;
  uint16_t is_last = 0;
};

}  // namespace replayring
