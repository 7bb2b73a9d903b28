#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "server/records/record_store.h"

namespace replayring {

// Evicts what a store's next definition leaves no room for, in steps, so that taking that
// definition is quick. Between the steps records may be written, but no stream may be dropped.
class Shrinking {
 public:
  // With `next`, each record has `added_bytes` more. It must outlive this.
  Shrinking(RecordStore& store, const Definition& next, size_t added_bytes)
      : store_(store), limits_(next.options()), added_bytes_(added_bytes) {}

  // At least this many records have to go.
  int64_t CountExcess() const;
  // Returns whether there may be more to do. The journal has to be told of what it evicts.
  bool Step();

 private:
  void Evict(Stream& stream, int64_t position);

  RecordStore& store_;
  const v1::TableOptions& limits_;
  size_t added_bytes_;
  // The streams before this one are within their new capacity.
  size_t slot_ = 0;
  // For a store that keeps no order of its own.
  std::optional<ArrivalQueue> guessed_order_;
};

}  // namespace replayring
