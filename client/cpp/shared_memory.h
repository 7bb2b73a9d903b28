#pragma once

#include <cstddef>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/rope.h"

namespace replayring::client {

// Buffers that are lent to a daemon on this machine, for it to put batches into. Thread-safe.
class SharedMemory {
 public:
  struct Buffer;
  // The buffer is used again once all copies of this are gone.
  using Loan = std::shared_ptr<Buffer>;
  // Calls ShareMemory.
  using Invite = absl::FunctionRef<absl::StatusOr<Rope>()>;

  SharedMemory();

  // Null unless one is free. It adds the buffer to the request.
  Loan Lend(Rope& request);
  // Returns the reply to that request, with the bytes in the buffer as its `data`. After one that
  // came by the wire, it prepares a buffer for the next of its size.
  Rope Complete(const Loan& loan, Rope reply, Invite invite);

 private:
  struct Pool;

  void Prepare(size_t size, Invite invite);

  // Shared with the batches, which may outlive the client.
  const std::shared_ptr<Pool> pool_;
};

}  // namespace replayring::client
