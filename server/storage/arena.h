#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"

namespace replayring {

// Memory for blocks, in huge pages where the kernel offers them. A sample of single rows would
// otherwise spend most of its time on misses of the TLB, and a write on page faults. Not
// thread-safe.
class Arena {
 public:
  // A free stretch goes back to the system at once when about `spare_bytes` of it are resident.
  explicit Arena(size_t spare_bytes) : spare_bytes_(spare_bytes) {}
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // The smallest free stretch that fits, at a multiple of 64 bytes.
  char* Allocate(size_t size);
  void Free(char* memory, size_t size);
  // Gives free pages back to the system, from `from` on. Returns where to go on, or null at the
  // end.
  char* Trim(char* from);
  // About as much as Trim would give back.
  size_t resident_free_bytes() const { return resident_; }

 private:
  struct Stretch {
    size_t size;
    // At most this many of its bytes are resident.
    size_t resident;
  };
  using Stretches = absl::btree_map<char*, Stretch>;

  void Insert(char* start, Stretch stretch);
  Stretch Remove(Stretches::iterator place);

  const size_t spare_bytes_;
  std::vector<std::pair<void*, size_t>> mappings_;
  // What is free. No two touch.
  Stretches by_start_;
  absl::btree_set<std::pair<size_t, char*>> by_size_;
  size_t resident_ = 0;
};

}  // namespace replayring
