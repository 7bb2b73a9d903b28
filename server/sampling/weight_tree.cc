#include "server/sampling/weight_tree.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace replayring {

WeightTree::Node WeightTree::At(size_t level, size_t index) const {
  if (level > 0) return levels_[level - 1][index];
  return leaves_[index] > 0 ? Node{leaves_[index], leaves_[index]} : Node{};
}

void WeightTree::Assign(std::vector<double> weights) {
  leaves_ = std::move(weights);
  levels_.clear();
  if (leaves_.empty()) return;
  do {
    levels_.emplace_back((Width(levels_.size()) + kFanOut - 1) / kFanOut);
  } while (levels_.back().size() > 1);
  Recompute(0, size() - 1);
}

void WeightTree::Set(size_t index, double weight) {
  if (index >= size()) {
    leaves_.resize(std::bit_ceil(index + 1));
    Assign(std::move(leaves_));
  }
  if (std::exchange(leaves_[index], weight) != weight) Recompute(index, index);
}

void WeightTree::Change(size_t first, size_t count,
                        absl::FunctionRef<double(size_t, double)> change) {
  if (count == 0) return;
  for (size_t i = first; i < first + count; ++i) leaves_[i] = change(i, leaves_[i]);
  Recompute(first, first + count - 1);
}

void WeightTree::Recompute(size_t first, size_t last) {
  for (size_t level = 0; level < levels_.size(); ++level) {
    first /= kFanOut;
    last /= kFanOut;
    for (size_t parent = first; parent <= last; ++parent) {
      Node node;
      const size_t stop = std::min((parent + 1) * kFanOut, Width(level));
      for (size_t child = parent * kFanOut; child < stop; ++child) {
        const Node part = At(level, child);
        node.sum += part.sum;
        node.smallest = std::min(node.smallest, part.smallest);
      }
      levels_[level][parent] = node;
    }
  }
}

size_t WeightTree::Find(double fraction) const {
  double remaining = fraction * total();
  size_t index = 0;
  for (size_t level = levels_.size(); level-- > 0;) {
    const size_t first = index * kFanOut;
    const size_t stop = std::min(first + kFanOut, Width(level));
    for (size_t child = first; child < stop; ++child) {
      const double sum = At(level, child).sum;
      if (sum == 0) continue;
      index = child;
      if (remaining < sum) break;
      remaining -= sum;
    }
  }
  return index;
}

}  // namespace replayring
