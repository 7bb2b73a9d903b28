#include <memory>

#include "common/base/errors.h"
#include "server/sampling/selectors/selector.h"

namespace replayring {

// Declares the function of a selector's own file, and calls it for its fallback.
#define RR_FALLBACK(name, make)                        \
  case v1::name:                                       \
    std::unique_ptr<Selector> make(const SliceRules&); \
    return make(rules)

std::unique_ptr<Selector> MakeSelector(v1::Fallback fallback, const SliceRules& rules) {
  switch (fallback) {
    RR_FALLBACK(FALLBACK_TRAJECTORY, MakeTrajectorySelector);
    RR_FALLBACK(FALLBACK_WINDOW, MakeWindowSelector);
    RR_FALLBACK(FALLBACK_PRIORITY, MakePrioritySelector);
    // The sampler hands out an epoch's units itself, as it does fresh windows.
    case v1::FALLBACK_EPOCH:
      RR_FALLBACK(FALLBACK_NONE, MakeNoneSelector);
    default:
      InvariantBroken("every fallback has a selector", __FILE__, __LINE__);
  }
}

}  // namespace replayring
