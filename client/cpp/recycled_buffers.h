#pragma once

#include <memory>
#include <vector>

#include "common/base/mutex.h"
#include "common/base/rope.h"

namespace replayring::client {

// Joins pieces in memory that is used again once the result is gone. Left to malloc, a large batch
// or chunk would be faulted in page by page, which takes longer than the copy. Thread-safe.
class RecycledBuffers {
 public:
  explicit RecycledBuffers(size_t max_spares = 2) : max_spares_(max_spares) {}

  Bytes Join(const Rope& pieces);

 private:
  struct Memory {
    std::unique_ptr<char[]> bytes;
    size_t size = 0;
  };
  struct Spares {
    Mutex mutex;
    std::vector<Memory> memory ABSL_GUARDED_BY(mutex);
  };

  Memory Take(size_t size);

  size_t max_spares_;
  // Shared with the results, which may outlive the client.
  std::shared_ptr<Spares> spares_ = std::make_shared<Spares>();
};

}  // namespace replayring::client
