#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "server/sampling/weight_tree.h"
#include "server/storage/range.h"

namespace replayring {

// The sampling weight of each record of one stream. Only valid starts are ever drawn, but the
// others keep a weight too, since a record becomes a valid start when enough have followed it.
class PriorityIndex {
 public:
  // A weight is 8 bytes, and the tree above it adds 2/7.
  static constexpr size_t kBytesPerSlot = 11;

  // `slots` is the size of its ring, which grows when it has to, and the position `origin` has the
  // first slot. A seed's draws depend on both.
  explicit PriorityIndex(int64_t end = 0, size_t slots = 0, int64_t origin = 0)
      : held_{end, end}, slots_(slots), origin_(origin) {}

  // Over the valid starts.
  double total() const { return tree_.total(); }
  double smallest() const { return tree_.smallest(); }

  // Adds records that are no valid starts yet. weight(i), which is positive, is that of the i-th.
  void Append(int64_t count, absl::FunctionRef<double(int64_t)> weight);
  void EvictBefore(int64_t position);

  void SetValid(Range starts, bool valid);
  void SetWeights(int64_t position, std::span<const double> weights);
  // As WeightTree's.
  void Prefetch(int64_t position) const { tree_.Prefetch(Slot(position)); }
  void SetLater(int64_t position, double weight);
  bool Settle() { return tree_.Settle(); }
  double Weight(int64_t position) const;
  Range held() const { return held_; }
  size_t slots() const { return slots_; }
  int64_t origin() const { return origin_; }

  // The valid start in which `fraction`, from [0, 1), of the total falls.
  int64_t Find(double fraction) const { return PositionOf(tree_.Find(fraction)); }
  // For a search of its tree in steps, and the slot that it ends with.
  const WeightTree& tree() const { return tree_; }
  int64_t PositionOf(size_t slot) const;

 private:
  size_t Slot(int64_t position) const { return (position - origin_) % slots_; }
  void Resize(size_t slots);
  void Change(Range positions, absl::FunctionRef<double(int64_t, double)> change);

  Range held_;
  size_t slots_;
  int64_t origin_;
  // The slots that have been used. The weight of a record that is no valid start is stored negated.
  WeightTree tree_;
};

}  // namespace replayring
