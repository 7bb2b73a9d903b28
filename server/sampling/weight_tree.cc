#include "server/sampling/weight_tree.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/base/prefetch.h"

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

void WeightTree::RecomputeNode(size_t level, size_t parent) {
  Node node;
  VisitChildren(level, parent, [&](size_t /*index*/, const Node& child) {
    node.sum += child.sum;
    node.smallest = std::min(node.smallest, child.smallest);
    return true;
  });
  levels_[level][parent] = node;
}

void WeightTree::Recompute(size_t first, size_t last) {
  for (size_t level = 0; level < levels_.size(); ++level) {
    first /= kFanOut;
    last /= kFanOut;
    for (size_t parent = first; parent <= last; ++parent) RecomputeNode(level, parent);
  }
}

void WeightTree::PrefetchChildren(size_t level, size_t parent) const {
  const size_t first = parent * kFanOut;
  const size_t last = std::min(first + kFanOut, Width(level)) - 1;
  for (const size_t child : {first, (first + last) / 2, last}) {
    PrefetchLine(level == 0 ? static_cast<const void*>(&leaves_[child])
                            : &levels_[level - 1][child]);
  }
}

void WeightTree::Prefetch(size_t index) const {
  // The levels above these are small enough to stay in the cache.
  for (size_t level = 0; level < std::min<size_t>(levels_.size(), 2); ++level)
    PrefetchChildren(level, index /= kFanOut);
}

void WeightTree::SetLater(size_t index, double weight) {
  leaves_[index] = weight;
  unsettled_.push_back(index);
}

bool WeightTree::Settle() {
  std::vector<size_t> changed = std::exchange(unsettled_, {});
  for (size_t level = 0; level < levels_.size() && !changed.empty(); ++level) {
    for (size_t& index : changed) index /= kFanOut;
    if (changed.size() > levels_[level].size()) {
      changed.resize(levels_[level].size());
      std::iota(changed.begin(), changed.end(), 0);
    }
    for (const size_t parent : changed) RecomputeNode(level, parent);
  }
  return !changed.empty();
}

void WeightTree::Descend(Search& search) const {
  double remaining = search.remaining;
  VisitChildren(--search.level, search.index, [&](size_t child, const Node& node) {
    if (node.sum == 0) return true;
    search.index = child;
    if (remaining < node.sum) return false;
    remaining -= node.sum;
    return true;
  });
  search.remaining = remaining;
  if (search.level > 0 && Width(search.level - 1) > kCachedWidth)
    PrefetchChildren(search.level - 1, search.index);
}

size_t WeightTree::Find(double fraction) const {
  if (size() == 1) return 0;
  Search search = Begin(fraction);
  while (search.level > 0) Descend(search);
  return search.index;
}

}  // namespace replayring
