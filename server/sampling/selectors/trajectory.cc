#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/random/distributions.h"
#include "server/sampling/selectors/selector.h"

namespace replayring {
namespace {

// One of a stream's trajectories, each equally likely, and then one of its slices.
class TrajectorySelector final : public Selector {
 public:
  // TorchRL weighs a stream by its whole slices, whatever the span.
  explicit TrajectorySelector(const SliceRules& rules)
      : Selector(rules.WithoutSpan()), rules_(rules) {}

  void Draw(std::span<Slice> slices, std::span<float> /*weights*/, double /*beta*/,
            Random& random) const override {
    for (auto& [slot, records] : slices) {
      slot = DrawStream(random);
      const Range trajectory = trajectories(slot).DrawTrajectory(random);
      records = rules_.SliceAt(
          trajectory, absl::Uniform<int64_t>(random, 0, rules_.CountSlices(trajectory.size())));
    }
  }

 private:
  SliceRules rules_;
};

}  // namespace

std::unique_ptr<Selector> MakeTrajectorySelector(const SliceRules& rules) {
  return std::make_unique<TrajectorySelector>(rules);
}

}  // namespace replayring
