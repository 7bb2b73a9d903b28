#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "common/base/limits.h"

namespace replayring {

class BlockPool;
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
  uint32_t shard_index = 0;
  // Whether tables note when records arrive, to tell how old the sampled ones are.
  bool tracks_ages = false;
  // For leases, since setting the time must not end them.
  std::function<int64_t()> steady_micros = now_micros;
  // Has ExpireLeases called for a table after this many microseconds. It may be null.
  std::function<void(const std::string& table, int64_t micros)> set_alarm = nullptr;
};

// For a new table, or after a crash: no handle from before matches the ids that follow it. One bit
// below the shard's is kept for counting up.
inline uint64_t FirstStreamId(const Environment& environment) {
  return uint64_t{environment.shard_index} << kShardShift |
         environment.entropy() >> (64 - kShardShift + 1);
}

}  // namespace replayring
