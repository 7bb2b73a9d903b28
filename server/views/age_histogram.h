#pragma once

#include <array>
#include <cstdint>

namespace replayring {

// How old slices were when they were sampled.
struct AgeHistogram {
  static constexpr std::array kUpperSeconds = {0.1,   0.3, 1.0, 3.0, 10.0, 30.0, 100.0,
                                               300.0, 1e3, 3e3, 1e4, 3e4,  1e5,  3e5};

  void Add(double seconds, uint64_t count);

  // The last is for older slices.
  std::array<uint64_t, kUpperSeconds.size() + 1> slices{};
  double total_seconds = 0;
};

}  // namespace replayring
