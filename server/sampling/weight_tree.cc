#include "server/sampling/weight_tree.h"

#include <algorithm>
#include <utility>

namespace replayring {

template <typename Visitor>
void WeightTree::VisitChildren(size_t level, size_t parent, Visitor visit) const {
  const size_t first = parent * kFanOut;
  const size_t count = std::min(kFanOut, Width(level) - first);
  if (level == 0) {
    const double* weights = &leaves_[first];
    for (size_t i = 0; i < count; ++i) {
      if (!visit(first + i, weights[i] > 0 ? Node{weights[i], weights[i]} : Node{})) return;
    }
  } else {
    const Node* nodes = &levels_[level - 1][first];
    for (size_t i = 0; i < count; ++i) {
      if (!visit(first + i, nodes[i])) return;
    }
  }
}

void WeightTree::Grow(size_t size) {
  if (size <= this->size()) return;
  const size_t height = levels_.size();
  leaves_.Grow(size);
  for (size_t level = 0; level == 0 || Width(level) > 1; ++level) {
    if (level == levels_.size()) levels_.emplace_back();
    levels_[level].Grow((Width(level) + kFanOut - 1) / kFanOut);
  }
  // The old root is below the first node of each new level.
  if (levels_.size() > height) Recompute(0, 0);
}

void WeightTree::Set(size_t index, double weight) {
  Grow(index + 1);
  if (std::exchange(leaves_[index], weight) != weight) Recompute(index, index);
}

void WeightTree::Change(size_t first, size_t count,
                        absl::FunctionRef<double(size_t, double)> change) {
  if (count == 0) return;
  Grow(first + count);
  for (size_t i = first; i < first + count; ++i) leaves_[i] = change(i, leaves_[i]);
  Recompute(first, first + count - 1);
}

void WeightTree::Recompute(size_t first, size_t last) {
  for (size_t level = 0; level < levels_.size(); ++level) {
    first /= kFanOut;
    last /= kFanOut;
    for (size_t parent = first; parent <= last; ++parent) {
      Node node;
      VisitChildren(level, parent, [&](size_t /*index*/, const Node& child) {
        node.sum += child.sum;
        node.smallest = std::min(node.smallest, child.smallest);
        return true;
      });
      levels_[level][parent] = node;
    }
  }
}

size_t WeightTree::Find(double fraction) const {
  double remaining = fraction * total();
  size_t index = 0;
  for (size_t level = levels_.size(); level-- > 0;) {
    VisitChildren(level, index, [&](size_t child, const Node& node) {
      if (node.sum == 0) return true;
      index = child;
      if (remaining < node.sum) return false;
      remaining -= node.sum;
      return true;
    });
  }
  return index;
}

}  // namespace replayring
