#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "server/service/unary_call.h"
#include "server/service/write_call.h"
#include "server/transport/framed_socket.h"
#include "server/transport/transport.h"

namespace replayring {

// A request that is still in its frame or in a lent buffer.
struct RequestBytes {
  size_t size;
  std::function<void(char*)> copy_to;
};

// One connection of the local channel. It serves unary calls one after another, or one Write call.
// Thread-safe: all that it does runs on its strand.
class LocalConnection final : public WriteTransport,
                              public std::enable_shared_from_this<LocalConnection> {
 public:
  // What it asks of whoever watches its socket.
  struct Watcher {
    // Whether to be told when the socket takes bytes again.
    std::function<void(bool)> watch_output;
    // To get OnTurn, once the connections that asked before have had theirs.
    std::function<void()> ask_for_turn;
    // It has ended, and so have its calls.
    std::function<void()> forget;
  };

  LocalConnection(Descriptor socket, Transport& transport, Watcher watcher)
      : socket_(std::move(socket)), transport_(transport), watcher_(std::move(watcher)) {}

  // `events` are epoll's.
  void OnEvents(uint32_t events);
  void OnTurn();
  // Ends it, unless its client has shown a ticket by now.
  void ExpectGreeting();
  // Takes no more calls, and ends once the present one has been answered.
  void Retire();
  // Ends it without waiting for its client.
  void Break();

 private:
  enum class State : uint8_t {
    kWantsGreeting,
    kWantsFrame,
    // A request is being copied or served.
    kBusy,
    // The last reply has been queued.
    kEnding,
    kEnded,
  };

  absl::StatusOr<std::shared_ptr<const Grant>> Admit() override;
  void Receive() override;
  void Send(Rope message) override;
  void Conclude(const absl::Status& status) override;

  // Runs `task` on the strand, and then does what has become possible.
  template <typename Task>
  void Run(Task task);
  void Advance();
  void Flush();
  bool WantsFrame() const;
  // Handles one frame only, so that a client that sends many cannot keep the others waiting.
  void TakeFrame();
  absl::Status Handle(const FramedSocket::Request& request);
  // `method` is null for the Write call.
  void CopyAndServe(const UnaryMethod* method, const RequestBytes& request);
  void Serve(const UnaryMethod& method, const absl::StatusOr<Rope>& request);
  void Answer(const UnaryMethod& method, absl::StatusOr<Reply> reply);
  void QueueError(const absl::Status& error, const std::string& message, bool is_last);
  void Refuse(const absl::Status& error);
  void CancelCall();

  FramedSocket socket_;
  Transport& transport_;
  const Watcher watcher_;
  Strand strand_;
  State state_ = State::kWantsGreeting;
  // The client's headers, which do not change during a Write call.
  std::string authorization_;
  std::string shard_;
  std::chrono::steady_clock::time_point arrived_;
  // At most one of these two. Neither is kept once it has ended.
  std::shared_ptr<UnaryCall> unary_;
  std::shared_ptr<WriteCall> write_;
  // Room for the reply that is going out.
  Metered reserved_;
  bool write_awaits_sending_ = false;
  bool watches_output_ = false;
  bool awaits_turn_ = false;
  bool is_retired_ = false;
  bool is_broken_ = false;
};

}  // namespace replayring
