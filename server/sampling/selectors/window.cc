#include <cstddef>
#include <memory>

#include "server/sampling/selectors/selector.h"

namespace replayring {
namespace {

// Every slice of the table is equally likely.
class WindowSelector final : public Selector {
 public:
  explicit WindowSelector(const SliceRules& rules) : Selector(rules) {}

 private:
  Draw DrawFrom(size_t slot, double /*beta*/, Random& random) const override {
    return {{slot, trajectories(slot).DrawSlice(random)}};
  }
};

}  // namespace

std::unique_ptr<Selector> MakeWindowSelector(const SliceRules& rules) {
  return std::make_unique<WindowSelector>(rules);
}

}  // namespace replayring
