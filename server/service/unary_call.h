#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "server/runtime/strand.h"
#include "server/service/methods.h"

namespace replayring {

// Takes a unary call from its request to its outcome, whatever the transport. It holds no thread
// while it waits.
class UnaryCall final : public Waiter, public std::enable_shared_from_this<UnaryCall> {
 public:
  using OnEnd = std::function<void(absl::StatusOr<Reply>)>;

  UnaryCall(const UnaryMethod& method, Daemon& daemon, Executors& executors,
            std::shared_ptr<const Grant> grant, Rope request);

  // The outcome, if it can be had quickly and without waiting, as that of most calls can.
  std::optional<absl::StatusOr<Reply>> TryHere();
  // Otherwise this goes on with it. `on_end` is called once, on any thread. `has_left` is asked
  // before each attempt, if the transport can tell that sooner than it calls Cancel.
  void Continue(OnEnd on_end, std::function<bool()> has_left = nullptr);
  // Ends it if it is waiting. It may be called from any thread.
  void Cancel();

  void Wake() override;

 private:
  // Stores the reply in `reply_`, or returns why there is none.
  Attempt<Done> Try(const Caller& caller);
  bool IsDurable() const;
  void Step(bool must_be_quick);
  void Wait(const Waiting& waiting);
  void End(absl::StatusOr<Reply> outcome);

  const UnaryMethod& method_;
  Daemon& daemon_;
  Executors& executors_;
  const std::shared_ptr<const Grant> grant_;
  Strand strand_;
  // It passes through these three in turn.
  Rope request_;
  std::optional<WaitingCall> call_;
  std::optional<Reply> reply_;
  std::optional<Executor::Clock::time_point> deadline_;
  std::optional<Executor::Timer> timer_;
  std::atomic<bool> is_cancelled_ = false;
  // Null once it has ended.
  OnEnd on_end_;
  std::function<bool()> has_left_;
};

}  // namespace replayring
