#pragma once

#include <cstdint>
#include <span>

#include "server/records/record_store.h"
#include "server/sampling/pacer.h"

namespace replayring {

// All of a table that a checkpoint saves, with the changes that both calls and recovery make.
struct TableState {
  // The second step of a write.
  void Commit(const Chunk& chunk, std::span<const Store::Placement> placements, bool paced);
  void Clear();
  void EndStreams();

  Store store;
  Pacer pacer;
  Random random;
  int64_t fresh_served = 0;
  int64_t fallback_served = 0;
};

}  // namespace replayring
