#include "tests/bench/bare_grpc.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/support/server_callback.h>
#include <grpcpp/support/sync_stream.h>
#include <malloc.h>

#include <iostream>

#include "absl/synchronization/mutex.h"
// Also brings in the handlers that generated code uses, whose header differs between versions.
#include "common/base/errors.h"
#include "common/wire/grpc_bytes.h"
#include "replayring/v1/service.grpc.pb.h"

namespace replayring::bench {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;
using grpc::internal::RpcMethod;
using grpc::internal::RpcServiceMethod;

ByteBuffer Payload(size_t bytes) {
  static const std::string& filler = *new std::string(size_t{16} << 20, 'x');
  RR_CHECK(bytes <= filler.size());
  const grpc::Slice slice(filler.data(), bytes, grpc::Slice::STATIC_SLICE);
  return {&slice, 1};
}

class Sink final : public grpc::ServerBidiReactor<ByteBuffer, ByteBuffer> {
 public:
  Sink() { StartRead(&message_); }
  void OnReadDone(bool ok) override { ok ? StartRead(&message_) : Finish(grpc::Status::OK); }
  void OnDone() override { delete this; }

 private:
  ByteBuffer message_;
};

class BareService final : public grpc::Service {
 public:
  BareService() {
    AddMethod(new RpcServiceMethod("/bare/Get", RpcMethod::NORMAL_RPC, nullptr));
    MarkMethodRawCallback(
        0, new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(
               [](CallbackServerContext* context, const ByteBuffer* request, ByteBuffer* response) {
                 *response = Payload(std::stoul(std::string(ToRope(*request).Flatten().view())));
                 grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
                 reactor->Finish(grpc::Status::OK);
                 return reactor;
               }));
    AddMethod(new RpcServiceMethod("/bare/Put", RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRawCallback(1, new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(
                                 [](CallbackServerContext*) { return new Sink; }));
  }
};

}  // namespace

void ServeBare() {
  // As in the daemon.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  BareService service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(-1);
  const auto server = builder.RegisterService(&service).BuildAndStart();
  std::cout << "127.0.0.1:" << port << '\n' << std::flush;
  std::cin.ignore();
  server->Shutdown(std::chrono::system_clock::now());
}

struct BareClient::Channel {
  std::shared_ptr<grpc::Channel> grpc;
};

BareClient::BareClient(const std::string& address) : channel_(std::make_unique<Channel>()) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  channel_->grpc =
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

BareClient::~BareClient() = default;

void BareClient::Get(size_t bytes) {
  grpc::ClientContext context;
  ByteBuffer reply;
  const grpc::Status status = grpc::internal::BlockingUnaryCall(
      channel_->grpc.get(), RpcMethod("/bare/Get", RpcMethod::NORMAL_RPC), &context,
      ToByteBuffer(Bytes::Own(std::to_string(bytes))), &reply);
  RR_CHECK(status.ok() && reply.Length() == bytes);
}

void BareClient::Put(size_t message_bytes, size_t messages) {
  grpc::ClientContext context;
  const std::unique_ptr<grpc::ClientReaderWriter<ByteBuffer, ByteBuffer>> stream(
      grpc::internal::ClientReaderWriterFactory<ByteBuffer, ByteBuffer>::Create(
          channel_->grpc.get(), RpcMethod("/bare/Put", RpcMethod::BIDI_STREAMING), &context));
  for (size_t i = 0; i < messages; ++i) RR_CHECK(stream->Write(Payload(message_bytes)));
  stream->WritesDone();
  RR_CHECK(stream->Finish().ok());
}

}  // namespace replayring::bench
