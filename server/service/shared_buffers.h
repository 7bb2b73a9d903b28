#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <thread>

#include "common/base/mutex.h"
#include "common/base/rope.h"
#include "common/wire/local_frames.h"
#include "common/wire/local_socket.h"
#include "replayring/v1/service.pb.h"
#include "server/runtime/environment.h"
#include "server/service/connection_limit.h"

namespace replayring {

// Memory that clients on this machine have lent for their batches and requests. It is theirs: the
// daemon only maps it, and writes nothing there but a batch that was asked for with its id.
// Thread-safe.
class SharedBuffers {
  struct Buffer;

 public:
  // If the system does not allow its socket, it takes no buffers.
  SharedBuffers(const Environment& environment, ConnectionLimit& connections);
  ~SharedBuffers();
  SharedBuffers(const SharedBuffers&) = delete;
  SharedBuffers& operator=(const SharedBuffers&) = delete;

  const v1::ShareMemoryResponse& invitation() const { return invitation_; }
  // A buffer that one call has to itself.
  class Loan {
   public:
    // Empty if the data has to go by the wire.
    std::span<char> memory() const;
    // False if the data does not fit.
    bool Fill(const Rope& data) const;

   private:
    friend class SharedBuffers;
    // Letting go of it ends the loan.
    std::shared_ptr<Buffer> buffer_;
    uint64_t serial_ = 0;
  };
  Loan Take(uint64_t id, uint64_t serial);
  // Returns a function that copies the request's bytes. The client can change them at any time, so
  // only the copy may be looked at.
  absl::StatusOr<std::function<void(char*)>> ReaderOf(const LentRequest& request);

 private:
  struct Lender;

  // Null if there is none.
  std::shared_ptr<Buffer> Find(uint64_t id);
  void Serve();
  // False if the connection is to end.
  bool Greet(Lender& lender);
  void Forget(uint64_t id);

  const Environment& environment_;
  ConnectionLimit& connections_;
  v1::ShareMemoryResponse invitation_;
  Descriptor listener_;
  Descriptor stop_;
  // Only the thread uses it.
  size_t mapped_bytes_ = 0;
  Mutex mutex_;
  std::map<uint64_t, std::shared_ptr<Buffer>> buffers_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace replayring
