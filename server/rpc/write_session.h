#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/v1/service.pb.h"
#include "server/rpc/daemon.h"

namespace replayring {

// The protocol of one Write call. It is not thread-safe. After an error, the call is over.
class WriteSession {
 public:
  enum class State : uint8_t {
    kWantsMessage,
    // A chunk is held back, and the waiter is parked.
    kWaiting,
    kClosed,
  };

  explicit WriteSession(Daemon& daemon) : daemon_(daemon) {}

  absl::StatusOr<State> Receive(const Rope& message, std::shared_ptr<Waiter> waiter,
                                Wakeups& wakeups);
  // For when the waiter is woken.
  absl::StatusOr<State> Resume(std::shared_ptr<Waiter> waiter, Wakeups& wakeups);
  void Unpark(const Waiter& waiter);

  // What the writer has not been told yet, if anything. News that piles up is one response.
  std::optional<v1::WriteResponse> TakeResponse() { return std::exchange(response_, {}); }

 private:
  absl::Status Open(const v1::WriteRequest::Open& open, Wakeups& wakeups);
  absl::Status AgreeOnSchema(const v1::Layout& layout);
  absl::StatusOr<Chunk> DecodeChunk(const v1::WriteRequest::Chunk& header, const Rope& data) const;
  absl::StatusOr<std::vector<Tensor>> SplitColumns(const Rope& data, int64_t rows) const;
  v1::WriteResponse& Respond();

  Daemon& daemon_;
  std::shared_ptr<Table> table_;
  Lease lease_;
  std::shared_ptr<const TableSchema> schema_;
  // The schema's fields in the order in which the writer sends them.
  std::vector<size_t> wire_order_;
  std::optional<Chunk> held_;
  bool told_of_wait_ = false;
  uint64_t accepted_ = 0;
  std::optional<v1::WriteResponse> response_;
};

}  // namespace replayring
