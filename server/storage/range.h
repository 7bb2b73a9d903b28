#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace replayring {

// Positions from `start` up to, but not including, `stop`.
struct Range {
  int64_t start = 0;
  int64_t stop = 0;

  int64_t size() const { return stop - start; }
  // Empty if they do not overlap.
  Range Within(Range other) const {
    const int64_t first = std::max(start, other.start);
    return {first, std::max(first, std::min(stop, other.stop))};
  }
  bool operator==(const Range&) const = default;
};

// Consecutive records of the stream in a slot.
struct Slice {
  size_t slot;
  Range records;
};

}  // namespace replayring
