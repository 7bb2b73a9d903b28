#include "server/views/age_histogram.h"

#include <algorithm>

namespace replayring {

void AgeHistogram::Add(double seconds, uint64_t count) {
  slices[std::ranges::lower_bound(kUpperSeconds, seconds) - kUpperSeconds.begin()] += count;
  total_seconds += seconds * static_cast<double>(count);
}

}  // namespace replayring
