#include "server/transport/write_reactor.h"

#include <memory>
#include <optional>
#include <utility>

#include "common/wire/envelope.h"
#include "common/wire/grpc_bytes.h"
#include "server/runtime/strand.h"
#include "server/service/write_session.h"

namespace replayring {
namespace {

// Moves messages between gRPC and a WriteSession. It reads nothing while a chunk is held back, so
// HTTP/2's flow control stops the writer. All that it does runs on its strand.
class WriteReactor final : public BytesReactor,
                           public Waiter,
                           public std::enable_shared_from_this<WriteReactor> {
 public:
  explicit WriteReactor(const GrpcCall& call)
      : call_(call), executors_(call.transport().executors), session_(call.transport().daemon) {}

  void Start() {
    until_done_ = shared_from_this();
    Run([this] {
      const auto grant = call_.Admit();
      grant.ok() ? StartRead(&incoming_) : End(grant.status());
    });
  }

  void OnReadDone(bool ok) override {
    Run([this, ok] {
      if (outcome_) return;
      if (!ok) return Proceed(WriteSession::State::kClosed);
      const Rope message = ToRope(incoming_);
      incoming_.Clear();
      // A writer may stay for days, and its token be withdrawn meanwhile.
      const auto grant = call_.Admit();
      if (!grant.ok()) return End(grant.status());
      Proceed(session_.Receive(message, **grant, {shared_from_this(), /*must_be_quick=*/true}));
    });
  }

  void OnWriteDone(bool ok) override {
    Run([this, ok] {
      is_writing_ = false;
      is_broken_ = !ok;
      ok ? Send() : End(absl::CancelledError());
    });
  }

  void OnCancel() override {
    Run([this] {
      is_broken_ = true;
      End(absl::CancelledError());
    });
  }

  void OnDone() override { const auto last = std::move(until_done_); }

  void Wake() override { ResumeOn(executors_.quick); }

 private:
  // A second waiter, since a chunk can be held back while earlier ones become durable.
  class DurabilityWaiter final : public Waiter {
   public:
    explicit DurabilityWaiter(WriteReactor& reactor) : reactor_(reactor) {}

    void Wake() override {
      reactor_.strand_.Post(reactor_.executors_.quick, [self = reactor_.shared_from_this()] {
        self->awaits_disk_ = false;
        if (!self->outcome_) self->CatchUp();
      });
    }

   private:
    WriteReactor& reactor_;
  };

  template <typename Task>
  void Run(Task task) {
    strand_.Run([self = shared_from_this(), task] { task(); });
  }

  void ResumeOn(Executor& executor) {
    strand_.Post(executor, [self = shared_from_this(), is_quick = &executor == &executors_.quick] {
      if (self->outcome_ || !self->session_.has_message()) return;
      self->Proceed(self->session_.Resume({self, is_quick}));
    });
  }

  void Proceed(Attempt<WriteSession::State> attempt) {
    if (const Waiting* waiting = attempt.waiting()) {
      return waiting->kind == Waiting::Kind::kThread ? ResumeOn(executors_.slow) : CatchUp();
    }
    const absl::StatusOr<WriteSession::State> state = std::move(attempt).OrTimeout();
    if (ReasonOf(state.status()) == Reason::kDropped) {
      // Unless it is told that they are durable, the writer would resend the dropped records.
      ending_ = state.status();
    } else if (!state.ok()) {
      return End(state.status());
    } else if (*state == WriteSession::State::kClosed) {
      ending_ = absl::OkStatus();
    } else {
      StartRead(&incoming_);
    }
    CatchUp();
  }

  void CatchUp() {
    if (!awaits_disk_) awaits_disk_ = !session_.CatchUp({shared_from_this(), &durability_waiter_});
    ending_ && !awaits_disk_ ? End(*ending_) : Send();
  }

  void End(const absl::Status& status) {
    if (is_finished_) return;
    if (!outcome_) outcome_ = status;
    session_.Unpark(*this);
    session_.Unpark(durability_waiter_);
    // The writer need not resend what has become durable meanwhile.
    session_.CatchUp(nullptr);
    Send();
  }

  // Sends what there is to say, and after the last of it finishes the call.
  void Send() {
    if (is_writing_ || is_finished_) return;
    if (const auto response = session_.TakeResponse(); response && !is_broken_) {
      is_writing_ = true;
      outgoing_ = ToByteBuffer(Seal(*response));
      StartWrite(&outgoing_);
    } else if (outcome_) {
      is_finished_ = true;
      Finish(call_.Conclude(*outcome_));
    }
  }

  const GrpcCall call_;
  Executors& executors_;
  Strand strand_;
  std::shared_ptr<WriteReactor> until_done_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
  WriteSession session_;
  DurabilityWaiter durability_waiter_{*this};
  bool awaits_disk_ = false;
  // The outcome that the call will have once all is durable.
  std::optional<absl::Status> ending_;
  std::optional<absl::Status> outcome_;
  bool is_writing_ = false;
  bool is_broken_ = false;
  bool is_finished_ = false;
};

}  // namespace

BytesReactor* StartWriteCall(const GrpcCall& call) {
  const auto reactor = std::make_shared<WriteReactor>(call);
  reactor->Start();
  return reactor.get();
}

}  // namespace replayring
