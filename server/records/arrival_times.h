#pragma once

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

}  // namespace replayring
