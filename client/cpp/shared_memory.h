#pragma once

#include <cstddef>
#include <memory>

#include "client/cpp/connection.h"
#include "replayring/v1/service.pb.h"

namespace replayring::client {

// Buffers that are lent to a daemon on this machine, for it to put batches into. Thread-safe.
class SharedMemory {
 public:
  struct Buffer;
  // The buffer is used again once all copies of this are gone.
  using Loan = std::shared_ptr<Buffer>;

  SharedMemory();

  // Null unless one is free. It adds the buffer to the request.
  Loan Lend(Rope& request);
  // The data of a reply to that request.
  static absl::StatusOr<Rope> DataOf(const Loan& loan, const v1::SampleResponse& response,
                                     Rope on_wire);
  // For a reply that came by the wire: prepares a buffer for the next of its size.
  void Prepare(const Loan& unused, size_t size, Connection& connection);

 private:
  struct Pool;

  // Shared with the batches, which may outlive the client.
  const std::shared_ptr<Pool> pool_;
};

}  // namespace replayring::client
