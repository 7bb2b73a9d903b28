#include <cstddef>
#include <memory>

#include "server/sampling/selectors/selector.h"

namespace replayring {
namespace {

// Every slice of the table is equally likely.
class WindowSelector final : public Selector {
 public:
  explicit WindowSelector(const SliceRules& rules) : Selector(rules) {}

  void Draw(std::span<Slice> slices, std::span<float> /*weights*/, double /*beta*/,
            Random& random) const override {
    for (auto& [slot, records] : slices) {
      slot = DrawStream(random);
      records = trajectories(slot).DrawSlice(random);
    }
  }
};

}  // namespace

std::unique_ptr<Selector> MakeWindowSelector(const SliceRules& rules) {
  return std::make_unique<WindowSelector>(rules);
}

}  // namespace replayring
