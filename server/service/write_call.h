#pragma once

#include <memory>
#include <optional>

#include "server/runtime/strand.h"
#include "server/service/write_session.h"

namespace replayring {

// What a Write call needs of its transport. It makes one of these calls at a time, on any thread.
class WriteTransport {
 public:
  virtual ~WriteTransport() = default;

  // Checks the caller, as the call's Gate does.
  virtual absl::StatusOr<std::shared_ptr<const Grant>> Admit() = 0;
  // These two are answered with OnMessage and OnSent.
  virtual void Receive() = 0;
  virtual void Send(Rope message) = 0;
  // The last call that it gets.
  virtual void Conclude(const absl::Status& status) = 0;
};

// Moves messages between a transport and a WriteSession. It asks for none while a chunk is held
// back, so the transport's flow control stops the writer. Thread-safe: all that it does runs on its
// strand.
class WriteCall final : public Waiter, public std::enable_shared_from_this<WriteCall> {
 public:
  // The transport must last until it is told to conclude.
  WriteCall(WriteTransport& transport, Daemon& daemon, Executors& executors)
      : transport_(transport), executors_(executors), session_(daemon) {}

  void Start();
  // With nothing once the writer has no more to send.
  void OnMessage(std::optional<Rope> message);
  void OnSent(bool ok);
  // The writer can no longer be reached.
  void Cancel();
  // Tells the writer what has been stored, and then ends with this error.
  void Abort(absl::Status error);

  void Wake() override { ResumeOn(executors_.quick); }

 private:
  // A second waiter, since a chunk can be held back while earlier ones become durable.
  class DurabilityWaiter final : public Waiter {
   public:
    explicit DurabilityWaiter(WriteCall& call) : call_(call) {}
    void Wake() override;

   private:
    WriteCall& call_;
  };

  template <typename Task>
  void Run(Task task);
  void ResumeOn(Executor& executor);
  void Proceed(Attempt<WriteSession::State> attempt);
  void CatchUp();
  void End(const absl::Status& status);
  void Respond();

  WriteTransport& transport_;
  Executors& executors_;
  Strand strand_;
  WriteSession session_;
  DurabilityWaiter durability_waiter_{*this};
  bool awaits_disk_ = false;
  // The outcome that the call will have once all is durable.
  std::optional<absl::Status> ending_;
  std::optional<absl::Status> outcome_;
  bool is_sending_ = false;
  bool is_broken_ = false;
  bool is_finished_ = false;
};

}  // namespace replayring
