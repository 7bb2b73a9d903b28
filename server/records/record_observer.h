#pragma once

#include <cstddef>
#include <cstdint>

#include "server/records/chunk.h"

namespace replayring {

// Is told of a store's records as they come and go. Streams are known by their slots.
class RecordObserver {
 public:
  // What the store counts for each of its streams in each observer.
  static constexpr size_t kBytesPerStream = 384;

  virtual ~RecordObserver() = default;

  // The slot now has an empty stream whose next position is `end`, or none. Whatever records it had
  // are dropped, which is not an eviction. After RecordStore::Clear, its owner must say so instead.
  virtual void OnReset(size_t slot, int64_t end) = 0;
  // `count` rows of the chunk follow the stream's records. The table had received `arrival` before.
  virtual void OnAppend(size_t slot, const Chunk& chunk, int64_t first_row, int64_t count,
                        int64_t arrival) = 0;
  virtual void OnGap(size_t slot) = 0;
  virtual void OnEvict(size_t slot, int64_t position) = 0;

  // Roughly, without the part that each stream has in any case.
  virtual size_t index_bytes() const = 0;
};

}  // namespace replayring
