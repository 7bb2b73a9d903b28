#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace replayring {

// When a stream's records arrived, to within about half of their age, in at most 1 KiB.
class ArrivalTimes {
 public:
  // The records before `end` are there by now.
  void Note(int64_t end, int64_t now_micros);
  // Records from before the first Note count as having arrived with it, and as new without one.
  int64_t AgeMicros(int64_t position, int64_t now_micros) const;

 private:
  struct Mark {
    int64_t end;
    int64_t micros;
  };

  void Thin(int64_t now_micros);

  std::vector<Mark> marks_;
};

struct AgeHistogram {
  static constexpr std::array kUpperSeconds = {0.1,   0.3, 1.0, 3.0, 10.0, 30.0, 100.0,
                                               300.0, 1e3, 3e3, 1e4, 3e4,  1e5,  3e5};

  void Add(double seconds, uint64_t count);

  // The last is for older slices.
  std::array<uint64_t, kUpperSeconds.size() + 1> slices{};
  double total_seconds = 0;
};

}  // namespace replayring
