#pragma once

#include <algorithm>
#include <cstdint>

#include "server/schema/options.h"
#include "server/storage/range.h"

namespace replayring {

// Which slices a trajectory offers. They are numbered from the one that hangs furthest over its
// left end to the one that hangs furthest over its right end.
struct SliceRules {
  int64_t length = 1;
  bool strict_length = true;
  int64_t span_left = 0;
  int64_t span_right = 0;
  // A trajectory is an episode. It offers itself, until it loses its first record.
  bool episodes = false;

  static SliceRules Of(const v1::TableOptions& options) {
    return {SliceLength(options), options.strict_length(), options.span_left(),
            options.span_right(), options.episodes()};
  }

  SliceRules WithoutSpan() const { return {length, strict_length, 0, 0, episodes}; }

  int64_t CountSlices(int64_t records) const {
    if (records == 0 || (strict_length && records < length)) return 0;
    if (episodes) return 1;
    const int64_t whole = std::min(records, length);
    return records - whole + 1 + Overhang(span_left, whole) + Overhang(span_right, whole);
  }

  Range SliceAt(Range trajectory, int64_t index) const {
    if (episodes) return trajectory;
    const int64_t whole = std::min(trajectory.size(), length);
    const int64_t start = trajectory.start + index - Overhang(span_left, whole);
    return {std::max(start, trajectory.start), std::min(start + whole, trajectory.stop)};
  }

  bool operator==(const SliceRules&) const = default;

 private:
  // A slice keeps at least `length - span` records, so a short trajectory has less to give up.
  int64_t Overhang(int64_t span, int64_t whole) const {
    return std::max<int64_t>(0, whole - (length - span));
  }
};

}  // namespace replayring
