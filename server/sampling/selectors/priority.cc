#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/random/distributions.h"
#include "server/sampling/selectors/selector.h"

namespace replayring {
namespace {

// A slice in proportion to the weight of its first record. With no span on the left, a trajectory's
// slice i starts at its record i.
class PrioritySelector final : public Selector {
 public:
  explicit PrioritySelector(const SliceRules& rules) : Selector(rules), rules_(rules) {}

  void Add(size_t slot, int64_t count, std::span<const double> weights) override {
    priorities_.streams[slot].Append(
        count, [&](int64_t i) { return weights.empty() ? priorities_.largest : weights[i]; });
  }

  Priorities* priorities() override { return &priorities_; }

  void Draw(std::span<Slice> slices, std::span<float> weights, double beta,
            Random& random) const override {
    for (size_t first = 0; first < slices.size(); first += kGroupDraws) {
      const size_t count = std::min(kGroupDraws, slices.size() - first);
      DrawGroup(slices.subspan(first, count), weights.subspan(first, count), beta, random);
    }
  }

 private:
  // Their searches go down the trees side by side.
  static constexpr size_t kGroupDraws = 64;

  double Weigh(size_t slot) override {
    const PriorityIndex& stream = priorities_.streams[slot];
    priorities_.smallest_by_stream.Set(slot, stream.total() > 0 ? stream.smallest() : 0);
    return stream.total();
  }

  void DrawGroup(std::span<Slice> slices, std::span<float> weights, double beta,
                 Random& random) const {
    std::array<WeightTree::Search, kGroupDraws> searches;
    size_t height = 0;
    for (size_t i = 0; i < slices.size(); ++i) {
      slices[i].slot = DrawStream(random);
      searches[i] =
          priorities_.streams[slices[i].slot].tree().Begin(absl::Uniform(random, 0.0, 1.0));
      height = std::max(height, searches[i].level);
    }
    for (; height > 0; --height) {
      for (size_t i = 0; i < slices.size(); ++i) {
        if (searches[i].level > 0) priorities_.streams[slices[i].slot].tree().Descend(searches[i]);
      }
    }
    const double smallest = priorities_.smallest_by_stream.smallest();
    for (size_t i = 0; i < slices.size(); ++i) {
      const PriorityIndex& stream = priorities_.streams[slices[i].slot];
      const int64_t start = stream.PositionOf(searches[i].index);
      const Range trajectory = trajectories(slices[i].slot).TrajectoryAt(start);
      slices[i].records = rules_.SliceAt(trajectory, start - trajectory.start);
      weights[i] = static_cast<float>(std::pow(smallest / stream.tree()[searches[i].index], beta));
    }
  }

  void OnReset(size_t slot, int64_t end) override {
    if (slot >= priorities_.streams.size()) priorities_.streams.resize(slot + 1);
    priorities_.streams[slot] = PriorityIndex(end);
  }

  void OnExtend(size_t slot, Range before, Range after) override {
    priorities_.streams[slot].SetValid({before.start + rules_.CountSlices(before.size()),
                                        before.start + rules_.CountSlices(after.size())},
                                       true);
  }

  void OnEvict(size_t slot, int64_t position, Range shortened) override {
    PriorityIndex& stream = priorities_.streams[slot];
    stream.EvictBefore(position);
    // The trajectory is now too short for any slice, or has one from its new first record.
    const bool valid = rules_.CountSlices(shortened.size()) > 0;
    stream.SetValid(valid ? Range{position, position + 1} : shortened, valid);
  }

  void OnUncut(size_t slot) override {
    priorities_.streams[slot].SetValid(priorities_.streams[slot].held(), false);
  }

  size_t BytesOf(size_t slot) const override {
    return priorities_.streams[slot].slots() * PriorityIndex::kBytesPerSlot;
  }

  SliceRules rules_;
  Priorities priorities_;
};

}  // namespace

std::unique_ptr<Selector> MakePrioritySelector(const SliceRules& rules) {
  return std::make_unique<PrioritySelector>(rules);
}

}  // namespace replayring
