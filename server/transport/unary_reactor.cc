#include "server/transport/unary_reactor.h"

#include <memory>
#include <optional>
#include <utility>

#include "common/wire/grpc_bytes.h"
#include "server/service/unary_call.h"

namespace replayring {
namespace {

void Send(const absl::StatusOr<Reply>& reply, const GrpcCall& call, grpc::ByteBuffer& response,
          grpc::ServerUnaryReactor& reactor) {
  if (reply.ok()) response = ToByteBuffer(reply->message);
  reactor.Finish(call.Conclude(reply.status()));
}

// For a call that goes on elsewhere. It deletes itself when gRPC is done with it.
class ContinuedReactor final : public grpc::ServerUnaryReactor {
 public:
  explicit ContinuedReactor(std::shared_ptr<UnaryCall> work) : work_(std::move(work)) {}

  void OnCancel() override { work_->Cancel(); }
  void OnDone() override { delete this; }

 private:
  const std::shared_ptr<UnaryCall> work_;
};

}  // namespace

grpc::ServerUnaryReactor* StartUnary(const UnaryMethod& method, const GrpcCall& call,
                                     grpc::ByteBuffer& request, grpc::ByteBuffer& response) {
  // gRPC also calls us for a call that ended before its request came, which is not an empty one.
  const auto grant = request.Valid() ? call.Admit() : absl::CancelledError("no request came");
  std::optional<absl::StatusOr<Reply>> outcome;
  std::shared_ptr<UnaryCall> work;
  if (grant.ok()) {
    Transport& transport = call.transport();
    work = std::make_shared<UnaryCall>(method, transport.daemon, transport.executors, *grant,
                                       ToRope(request));
    // gRPC would keep the bytes until the reply has been sent.
    request.Clear();
    outcome = work->TryHere();
  } else {
    outcome = grant.status();
  }
  if (outcome) {
    // gRPC's own reactor ends without a hop to another thread.
    grpc::ServerUnaryReactor* reactor = call.context().DefaultReactor();
    Send(*outcome, call, response, *reactor);
    return reactor;
  }
  auto* reactor = new ContinuedReactor(work);
  work->Continue([call, &response, reactor](const absl::StatusOr<Reply>& reply) {
    Send(reply, call, response, *reactor);
  });
  return reactor;
}

}  // namespace replayring
