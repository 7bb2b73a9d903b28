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

 private:
  double Weigh(size_t slot) override {
    const PriorityIndex& stream = priorities_.streams[slot];
    priorities_.smallest_by_stream.Set(slot, stream.total() > 0 ? stream.smallest() : 0);
    return stream.total();
  }

  Draw DrawFrom(size_t slot, double beta, Random& random) const override {
    const PriorityIndex& stream = priorities_.streams[slot];
    const int64_t start = stream.Find(absl::Uniform(random, 0.0, 1.0));
    const Range trajectory = trajectories(slot).TrajectoryAt(start);
    const double weight =
        std::pow(priorities_.smallest_by_stream.smallest() / stream.Weight(start), beta);
    return {{slot, rules_.SliceAt(trajectory, start - trajectory.start)},
            static_cast<float>(weight)};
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
