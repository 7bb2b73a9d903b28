#include "server/transport/write_reactor.h"

#include <memory>
#include <optional>
#include <utility>

#include "common/base/mutex.h"
#include "common/wire/envelope.h"
#include "common/wire/grpc_bytes.h"
#include "server/service/write_session.h"

namespace replayring {
namespace {

// Moves messages between gRPC and a WriteSession. It reads nothing while a chunk is held back, so
// HTTP/2's flow control stops the writer. It owns itself until gRPC is done with it.
class WriteReactor final : public BytesReactor, public Waiter {
 public:
  explicit WriteReactor(const Gate::Pass& pass) : pass_(pass), session_(pass.daemon()) {}

  static WriteReactor* Start(const std::shared_ptr<WriteReactor>& reactor) {
    const MutexLock lock(reactor->mutex_);
    reactor->self_ = reactor;
    if (const auto grant = reactor->pass_.Admit(); grant.ok()) {
      reactor->StartRead(&reactor->incoming_);
    } else {
      reactor->End(grant.status());
    }
    return reactor.get();
  }

  void OnReadDone(bool ok) override {
    Wakeups wakeups;
    const MutexLock lock(mutex_);
    if (outcome_) return;
    if (!ok) return Proceed(WriteSession::State::kClosed);
    const Rope message = ToRope(incoming_);
    incoming_.Clear();
    // A writer may stay for days, and its token be withdrawn meanwhile.
    const auto grant = pass_.Admit();
    Proceed(grant.ok() ? session_.Receive(message, **grant, self_, wakeups) : grant.status());
  }

  void Wake(Wakeups& wakeups) override {
    const MutexLock lock(mutex_);
    if (!outcome_) Proceed(session_.Resume(self_, wakeups));
  }

  void OnWriteDone(bool ok) override {
    const MutexLock lock(mutex_);
    writing_ = false;
    broken_ = !ok;
    ok ? Send() : End(absl::CancelledError());
  }

  void OnCancel() override {
    const MutexLock lock(mutex_);
    broken_ = true;
    End(absl::CancelledError());
  }

  void OnDone() override {
    std::shared_ptr<WriteReactor> last;
    const MutexLock lock(mutex_);
    last = std::move(self_);
  }

 private:
  // A second waiter, since a chunk can be held back while earlier ones become durable.
  class DurabilityWaiter final : public Waiter {
   public:
    explicit DurabilityWaiter(WriteReactor& reactor) : reactor_(reactor) {}

    void Wake(Wakeups& /*wakeups*/) override {
      const MutexLock lock(reactor_.mutex_);
      reactor_.awaits_disk_ = false;
      if (!reactor_.outcome_) reactor_.CatchUp();
    }

   private:
    WriteReactor& reactor_;
  };

  void Proceed(const absl::StatusOr<WriteSession::State>& state)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (ReasonOf(state.status()) == Reason::kDropped) {
      // Unless it is told that they are durable, the writer would resend the dropped records.
      ending_ = state.status();
    } else if (!state.ok()) {
      return End(state.status());
    } else if (*state == WriteSession::State::kClosed) {
      ending_ = absl::OkStatus();
    } else if (*state == WriteSession::State::kWantsMessage) {
      StartRead(&incoming_);
    }
    CatchUp();
  }

  void CatchUp() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!awaits_disk_) awaits_disk_ = !session_.CatchUp({self_, &durability_waiter_});
    ending_ && !awaits_disk_ ? End(*ending_) : Send();
  }

  void End(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!outcome_) outcome_ = status;
    session_.Unpark(*this);
    session_.Unpark(durability_waiter_);
    // The writer need not resend what has become durable meanwhile.
    session_.CatchUp(nullptr);
    Send();
  }

  // Sends what there is to say, and after the last of it finishes the call.
  void Send() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (writing_ || finished_) return;
    if (const auto response = session_.TakeResponse(); response && !broken_) {
      writing_ = true;
      outgoing_ = ToByteBuffer(Seal(*response));
      StartWrite(&outgoing_);
    } else if (outcome_) {
      finished_ = true;
      Finish(pass_.Conclude(*outcome_));
    }
  }

  const Gate::Pass pass_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
  Mutex mutex_;
  std::shared_ptr<WriteReactor> self_ ABSL_GUARDED_BY(mutex_);
  WriteSession session_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> outcome_ ABSL_GUARDED_BY(mutex_);
  DurabilityWaiter durability_waiter_{*this};
  bool awaits_disk_ ABSL_GUARDED_BY(mutex_) = false;
  // The outcome that the call will have once all is durable.
  std::optional<absl::Status> ending_ ABSL_GUARDED_BY(mutex_);
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

BytesReactor* StartWriteCall(const Gate::Pass& pass) {
  return WriteReactor::Start(std::make_shared<WriteReactor>(pass));
}

}  // namespace replayring
