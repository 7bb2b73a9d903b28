#include "server/sampling/priority_index.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace replayring {

void PriorityIndex::Resize(size_t slots) {
  const size_t old_slots = std::exchange(slots_, slots);
  // Until the ring has wrapped around, a position has the same slot whatever the ring's size.
  if (std::cmp_less_equal(held_.stop - origin_, old_slots)) return;
  const WeightTree old = std::exchange(tree_, {});
  Change(held_, [&](int64_t position, double) { return old[(position - origin_) % old_slots]; });
}

void PriorityIndex::Change(Range positions, absl::FunctionRef<double(int64_t, double)> change) {
  while (positions.size() > 0) {
    const size_t slot = Slot(positions.start);
    const size_t count = std::min<size_t>(positions.size(), slots_ - slot);
    tree_.Change(slot, count, [&](size_t index, double weight) {
      return change(positions.start + static_cast<int64_t>(index - slot), weight);
    });
    positions.start += static_cast<int64_t>(count);
  }
}

void PriorityIndex::Append(int64_t count, absl::FunctionRef<double(int64_t)> weight) {
  const size_t needed = held_.size() + count;
  if (needed > slots_) Resize(needed + needed / 4);
  const int64_t first = held_.stop;
  held_.stop += count;
  Change({first, held_.stop}, [&](int64_t position, double) { return -weight(position - first); });
}

void PriorityIndex::EvictBefore(int64_t position) {
  Change({held_.start, position}, [](int64_t, double) { return 0.0; });
  held_.start = std::max(held_.start, position);
  if (held_.size() == 0) *this = PriorityIndex(held_.stop);
}

void PriorityIndex::SetValid(Range starts, bool valid) {
  Change(starts, [&](int64_t, double weight) { return std::copysign(weight, valid ? 1 : -1); });
}

void PriorityIndex::SetWeights(int64_t position, std::span<const double> weights) {
  Change({position, position + std::ssize(weights)},
         [&](int64_t at, double old) { return std::copysign(weights[at - position], old); });
}

double PriorityIndex::Weight(int64_t position) const { return std::abs(tree_[Slot(position)]); }

void PriorityIndex::SetLater(int64_t position, double weight) {
  const size_t slot = Slot(position);
  tree_.SetLater(slot, std::copysign(weight, tree_[slot]));
}

int64_t PriorityIndex::PositionOf(size_t slot) const {
  const size_t oldest = Slot(held_.start);
  const size_t ahead = slot - oldest + (slot < oldest ? slots_ : 0);
  return held_.start + static_cast<int64_t>(ahead);
}

}  // namespace replayring
