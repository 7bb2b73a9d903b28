#pragma once

namespace replayring {

// Asks the cache for a line. GCC drops a function that does nothing but __builtin_prefetch.
inline void PrefetchLine(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

}  // namespace replayring
