#pragma once

#include <cstddef>
#include <limits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/storage/paged_vector.h"

namespace replayring {

// Weights from which to draw in proportion, in O(log n). A sum is always recomputed from its
// parts, never adjusted, so rounding errors do not build up over updates.
//
// A negative weight is kept but counts as 0, which lets a caller switch an entry off and on.
class WeightTree {
 public:
  size_t size() const { return leaves_.size(); }
  double operator[](size_t index) const { return leaves_[index]; }
  double total() const { return levels_.empty() ? 0 : levels_.back()[0].sum; }
  // The smallest positive weight, or infinity.
  double smallest() const { return levels_.empty() ? kNone : levels_.back()[0].smallest; }

  // Adds weights of 0 until there are `size`, in time that follows how many it adds.
  void Grow(size_t size);
  // Grows the tree if it is too short.
  void Set(size_t index, double weight);
  // Replaces each weight of a range by change(index, weight).
  void Change(size_t first, size_t count, absl::FunctionRef<double(size_t, double)> change);

  // For many scattered changes: nothing but operator[] may be used from the first until Settle.
  void Prefetch(size_t index) const;
  void SetLater(size_t index, double weight);
  // Returns whether there was anything to do.
  bool Settle();

  // The entry in which `fraction`, from [0, 1), of the total falls. The total must be positive.
  // The entry's weight is, whatever the rounding.
  size_t Find(double fraction) const;

  // The same a level at a time, so that the cache misses of many searches can overlap.
  struct Search {
    size_t level = 0;
    size_t index = 0;
    double remaining = 0;
  };
  Search Begin(double fraction) const { return {levels_.size(), 0, fraction * total()}; }
  // It has ended once its level is 0.
  void Descend(Search& search) const;

 private:
  // Eight weights are one cache line.
  static constexpr size_t kFanOut = 8;
  // A level with no more entries is taken to be in the cache.
  static constexpr size_t kCachedWidth = 1024;
  static constexpr double kNone = std::numeric_limits<double>::infinity();

  struct Node {
    double sum = 0;
    double smallest = kNone;
  };

  // Level 0 is the leaves.
  size_t Width(size_t level) const { return level == 0 ? size() : levels_[level - 1].size(); }
  // Calls visit(index, node) for the children of a parent, until it returns false.
  template <typename Visitor>
  void VisitChildren(size_t level, size_t parent, Visitor visit) const;
  void Recompute(size_t first, size_t last);
  void PrefetchChildren(size_t level, size_t parent) const;
  void RecomputeNode(size_t level, size_t parent);

  PagedVector<double> leaves_;
  std::vector<PagedVector<Node>> levels_;
  std::vector<size_t> unsettled_;
};

}  // namespace replayring
