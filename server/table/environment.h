#pragma once

#include <cstdint>
#include <functional>

#include "server/storage/block_pool.h"

namespace replayring {

// What tables take from the world around them. All of it is thread-safe.
struct Environment {
  BlockPool& pool;
  // Since the Unix epoch.
  std::function<int64_t()> now_micros;
  // Unpredictable bits, for ids and default seeds.
  std::function<uint64_t()> entropy;
};

}  // namespace replayring
