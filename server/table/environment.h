#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "server/storage/block_pool.h"

namespace replayring {

class Journal;

// What tables take from the world around them. All of it is thread-safe.
struct Environment {
  BlockPool& pool;
  // Since the Unix epoch.
  std::function<int64_t()> now_micros;
  // Unpredictable bits, for ids and default seeds.
  std::function<uint64_t()> entropy;
  // Tells the operator of something that needs attention.
  std::function<void(const std::string&)> warn;
  // Null if the daemon is memory only.
  Journal* journal = nullptr;
};

// For a new table, or after a crash: no handle from before matches the ids that follow it. The
// upper 16 bits of an id are kept for its shard, and 1 of the rest for counting up.
inline uint64_t FirstStreamId(const Environment& environment) {
  return environment.entropy() >> 17;
}

}  // namespace replayring
