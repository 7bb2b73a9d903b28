#pragma once

#include <algorithm>
#include <vector>

#include "server/sampling/priority_index.h"

namespace replayring {

struct NewWeight {
  size_t slot;
  int64_t position;
  double weight;
};

// The weight, (priority + 1e-8)^alpha, of every record of a table.
struct Priorities {
  void Note(double weight) { largest = std::max(largest, weight); }

  // By slot.
  std::vector<PriorityIndex> streams;
  // Each stream's smallest weight of a valid start, of which only the minimum is used.
  WeightTree smallest_by_stream;
  // The largest that any update has given. New records get it, unless they bring their own.
  double largest = 1;
};

}  // namespace replayring
