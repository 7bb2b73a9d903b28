#include <cstddef>
#include <memory>

#include "common/base/errors.h"
#include "server/sampling/selectors/selector.h"

namespace replayring {
namespace {

// No stream weighs anything, so only fresh windows are served.
class NoneSelector final : public Selector {
 public:
  explicit NoneSelector(const SliceRules& rules) : Selector(rules) {}

  void Draw(std::span<Slice> slices, std::span<float> /*weights*/, double /*beta*/,
            Random& /*random*/) const override {
    RR_CHECK(slices.empty());
  }

 private:
  double Weigh(size_t /*slot*/) override { return 0; }
};

}  // namespace

std::unique_ptr<Selector> MakeNoneSelector(const SliceRules& rules) {
  return std::make_unique<NoneSelector>(rules);
}

}  // namespace replayring
