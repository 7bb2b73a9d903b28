#include "server/transport/write_reactor.h"

#include <memory>
#include <optional>

#include "common/wire/grpc_bytes.h"
#include "server/service/write_call.h"

namespace replayring {
namespace {

// Carries a WriteCall over gRPC. It deletes itself when gRPC is done with it.
class WriteReactor final : public BytesReactor, public WriteTransport {
 public:
  explicit WriteReactor(const GrpcCall& call)
      : call_(call),
        work_(std::make_shared<WriteCall>(*this, call.transport().daemon,
                                          call.transport().executors)) {}

  void Start() { work_->Start(); }

  void OnReadDone(bool ok) override {
    const std::optional<Rope> message = ok ? std::optional(ToRope(incoming_)) : std::nullopt;
    incoming_.Clear();
    work_->OnMessage(message);
  }
  void OnWriteDone(bool ok) override { work_->OnSent(ok); }
  void OnCancel() override { work_->Cancel(); }
  void OnDone() override { delete this; }

  absl::StatusOr<std::shared_ptr<const Grant>> Admit() override { return call_.Admit(); }
  void Receive() override { StartRead(&incoming_); }
  void Send(Rope message) override {
    outgoing_ = ToByteBuffer(message);
    StartWrite(&outgoing_);
  }
  void Conclude(const absl::Status& status) override { Finish(call_.Conclude(status)); }

 private:
  const GrpcCall call_;
  const std::shared_ptr<WriteCall> work_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
};

}  // namespace

BytesReactor* StartWriteCall(const GrpcCall& call) {
  auto* reactor = new WriteReactor(call);
  reactor->Start();
  return reactor;
}

}  // namespace replayring
