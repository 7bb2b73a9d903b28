#include "common/base/metered.h"

#include <atomic>

namespace replayring {
namespace {

std::atomic<size_t>& TotalOf(Metered::Kind kind) {
  static std::atomic<size_t> totals[2];
  return totals[static_cast<int>(kind)];
}

}  // namespace

size_t Metered::Total(Kind kind) { return TotalOf(kind); }

Metered::Metered(Kind kind, size_t bytes) : kind_(kind), bytes_(bytes) { TotalOf(kind) += bytes; }

Metered::~Metered() {
  if (bytes_ > 0) TotalOf(kind_) -= bytes_;
}

}  // namespace replayring
