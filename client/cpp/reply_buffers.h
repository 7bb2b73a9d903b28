#pragma once

#include <memory>
#include <vector>

#include "tensor/mutex.h"
#include "tensor/rope.h"

namespace replayring::client {

// Joins the pieces of replies in memory that is used again once its batch is gone. Left to malloc,
// a large batch would be faulted in page by page, which takes longer than the copy. Thread-safe.
class ReplyBuffers {
 public:
  Bytes Join(const Rope& reply);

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

  // Shared with the batches, which may outlive the client.
  std::shared_ptr<Spares> spares_ = std::make_shared<Spares>();
};

}  // namespace replayring::client
