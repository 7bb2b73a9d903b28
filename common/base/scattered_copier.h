#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

#include "common/base/prefetch.h"

namespace replayring {

// Copies runs from all over memory. It asks the cache for each run some time before it copies it,
// so that their misses overlap. Sources must stay as they are until Finish.
class ScatteredCopier {
 public:
  void Add(char* out, const char* data, size_t size) {
    // Past this, the processor sees the pattern by itself.
    constexpr size_t kPrefetchedBytes = 512;
    constexpr size_t kLineBytes = 64;
    const size_t ahead = std::min(size, kPrefetchedBytes);
    for (size_t offset = 0; offset < ahead; offset += kLineBytes) PrefetchLine(data + offset);
    PrefetchLine(data + size - 1);
    Run& oldest = runs_[added_++ % kDepth];
    if (added_ > kDepth) Copy(oldest);
    oldest = {out, data, size};
  }

  void Finish() {
    for (size_t i = added_ - std::min(added_, kDepth); i < added_; ++i) Copy(runs_[i % kDepth]);
    added_ = 0;
  }

 private:
  static constexpr size_t kDepth = 32;

  struct Run {
    char* out;
    const char* data;
    size_t size;
  };

  static void Copy(const Run& run) {
    // Flags and rewards, for which a call of memcpy would be most of the work.
    if (run.size == 1) {
      *run.out = *run.data;
    } else if (run.size == 4) {
      std::memcpy(run.out, run.data, 4);
    } else {
      std::memcpy(run.out, run.data, run.size);
    }
  }

  std::array<Run, kDepth> runs_{};
  size_t added_ = 0;
};

}  // namespace replayring
