#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/v1/service.pb.h"
#include "server/service/daemon.h"
#include "server/table/writing.h"

namespace replayring {

// The protocol of one Write call. It is not thread-safe. After an error, the call is over.
class WriteSession {
 public:
  enum class State : uint8_t {
    kWantsMessage,
    // The call ends once all is durable.
    kClosed,
  };

  explicit WriteSession(Daemon& daemon) : daemon_(daemon), journal_(daemon.environment.journal) {}

  // `grant` is what the writer's token allows by now.
  Attempt<State> Receive(const Rope& message, const Grant& grant, const Caller& caller);
  // Goes on with a message that has had to wait.
  Attempt<State> Resume(const Caller& caller);
  bool has_message() const { return request_.has_value(); }
  void Unpark(const Waiter& waiter);

  // Takes note of what has become durable. Unless that is everything, it parks the waiter for more.
  bool CatchUp(const std::shared_ptr<Waiter>& waiter);
  // Has the next response tell of quiet chunks too.
  void ReportProgress() {
    if (reported_ != accepted_) Respond();
  }
  // What the writer has not been told yet, if anything. News that piles up is one response.
  std::optional<v1::WriteResponse> TakeResponse();

 private:
  Attempt<State> Handle(const v1::WriteRequest& request, const Caller& caller);
  Attempt<State> Open(const v1::WriteRequest::Open& open, const Caller& caller);
  Attempt<State> Store(const v1::WriteRequest::Chunk& header, const Caller& caller);
  absl::Status AgreeOnSchema(const v1::Layout& layout);
  absl::StatusOr<Chunk> DecodeChunk(const v1::WriteRequest::Chunk& header, const Rope& data) const;
  void Await(uint64_t event, bool hurry);
  void TellOfDiskTrouble();
  v1::WriteResponse& Respond();

  Daemon& daemon_;
  Journal* journal_;
  std::shared_ptr<Table> table_;
  bool imported_ = false;
  Ownership ownership_;
  // As of the last message. Null until the writer has sent its schema.
  std::shared_ptr<const Definition> definition_;
  // The schema's fields in the order in which the writer sends them.
  std::vector<size_t> wire_order_;
  // The message in hand, with its data until that has become a chunk.
  std::optional<v1::WriteRequest> request_;
  Rope data_;
  std::optional<Chunk> chunk_;
  bool has_waited_ = false;
  std::string told_of_wait_;
  bool told_of_disk_ = false;
  uint64_t accepted_ = 0;
  uint64_t durable_ = 0;
  // What the last response called accepted.
  uint64_t reported_ = 0;
  // Events that are not yet durable, each with the chunks that had been accepted by then.
  std::deque<std::pair<uint64_t, uint64_t>> awaited_;
  std::optional<v1::WriteResponse> response_;
};

}  // namespace replayring
