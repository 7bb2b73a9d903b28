#include "server/table/table_state.h"

#include <algorithm>

namespace replayring {

void TableState::Commit(const Chunk& chunk, std::span<const Store::Placement> placements,
                        bool paced) {
  store.Commit(chunk, placements);
  int64_t records = 0;
  for (const Store::Placement& placement : placements) {
    Owner& owner = placement.stream->owner;
    owner.sequence = std::max(owner.sequence, chunk.sequence);
    records += placement.count;
  }
  paced ? pacer.CountInserted(records) : pacer.CountUnpaced(records);
}

void TableState::Clear() {
  store.Clear();
  pacer.Restore({});
  fresh_served = fallback_served = 0;
}

void TableState::EndStreams() {
  for (Stream* stream : store.Streams()) store.LeaveGap(*stream);
}

}  // namespace replayring
