#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "common/base/descriptor.h"
#include "common/base/rope.h"
#include "common/wire/local_frames.h"
#include "replayring/v1/service.pb.h"

namespace replayring::client {

// Memory that a daemon on this machine has mapped too, for as long as this exists.
class LentBuffer {
 public:
  enum class Use : uint8_t { kBatches, kRequests };

  // Null if the daemon is elsewhere or takes no more, or the system does not allow it.
  static std::unique_ptr<LentBuffer> Make(size_t size, Use use,
                                          const v1::ShareMemoryResponse& invitation);
  ~LentBuffer();
  LentBuffer(const LentBuffer&) = delete;
  LentBuffer& operator=(const LentBuffer&) = delete;

  uint64_t id() const { return id_; }
  size_t size() const { return size_; }
  const char* data() const { return memory_; }
  // Copies a request into a buffer for those, and returns what names it to the daemon.
  LentRequest Put(const Rope& request, size_t offset);

 private:
  LentBuffer() = default;

  char* memory_ = nullptr;
  size_t size_ = 0;
  // The daemon keeps the buffer until this is closed.
  Descriptor socket_;
  uint64_t id_ = 0;
};

}  // namespace replayring::client
