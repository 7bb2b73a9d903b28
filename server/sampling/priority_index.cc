#include "server/sampling/priority_index.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace replayring {

void PriorityIndex::Resize(size_t slots) {
  std::vector<double> weights(slots);
  for (int64_t position = held_.start; position < held_.stop; ++position) {
    weights[position % slots] = tree_[Slot(position)];
  }
  tree_.Assign(std::move(weights));
}

void PriorityIndex::Change(Range positions, absl::FunctionRef<double(int64_t, double)> change) {
  while (positions.size() > 0) {
    const size_t slot = Slot(positions.start);
    const size_t count = std::min<size_t>(positions.size(), tree_.size() - slot);
    tree_.Change(slot, count, [&](size_t index, double weight) {
      return change(positions.start + static_cast<int64_t>(index - slot), weight);
    });
    positions.start += static_cast<int64_t>(count);
  }
}

void PriorityIndex::Append(int64_t count, absl::FunctionRef<double(int64_t)> weight) {
  const size_t needed = held_.size() + count;
  if (needed > tree_.size()) Resize(needed + needed / 4);
  const int64_t first = held_.stop;
  held_.stop += count;
  Change({first, held_.stop}, [&](int64_t position, double) { return -weight(position - first); });
}

void PriorityIndex::EvictBefore(int64_t position) {
  Change({held_.start, position}, [](int64_t, double) { return 0.0; });
  held_.start = std::max(held_.start, position);
  if (held_.size() == 0) tree_.Assign({});
}

void PriorityIndex::SetValid(Range starts, bool valid) {
  Change(starts, [&](int64_t, double weight) { return std::copysign(weight, valid ? 1 : -1); });
}

void PriorityIndex::SetWeight(int64_t position, double weight) {
  tree_.Set(Slot(position), std::copysign(weight, tree_[Slot(position)]));
}

void PriorityIndex::SetWeights(int64_t position, std::span<const double> weights) {
  Change({position, position + std::ssize(weights)},
         [&](int64_t at, double old) { return std::copysign(weights[at - position], old); });
}

double PriorityIndex::Weight(int64_t position) const { return std::abs(tree_[Slot(position)]); }

int64_t PriorityIndex::Find(double fraction) const {
  const size_t ahead = (tree_.Find(fraction) + tree_.size() - Slot(held_.start)) % tree_.size();
  return held_.start + static_cast<int64_t>(ahead);
}

}  // namespace replayring
