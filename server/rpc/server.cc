#include "server/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/resource_quota.h>

#include <chrono>

#include "absl/strings/str_join.h"
#include "replayring/v1/service.grpc.pb.h"
#include "server/rpc/listen_address.h"
#include "server/rpc/unary_reactor.h"
#include "server/rpc/write_reactor.h"
#include "tensor/limits.h"

namespace replayring {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;

constexpr auto kShutdownGrace = std::chrono::milliseconds(500);

// Takes every method as bytes. This is what the generated WithRawCallbackMethod templates do, one
// method each; a loop keeps the list of methods in one place.
class Service final : public v1::ReplayService::Service {
 public:
  explicit Service(Daemon& daemon) {
    for (const UnaryMethod& method : UnaryMethods()) {
      MarkMethodRawCallback(
          IndexOf(method.name),
          new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(
              [&](CallbackServerContext* context, const ByteBuffer* request, ByteBuffer* response) {
                return StartUnary(method, daemon, *context, *request, *response);
              }));
    }
    MarkMethodRawCallback(
        IndexOf("Write"),
        new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(
            [&](CallbackServerContext* context) { return StartWriteCall(daemon, *context); }));
  }

 private:
  static int IndexOf(const char* method) {
    return v1::SampleRequest::descriptor()->file()->service(0)->FindMethodByName(method)->index();
  }
};

void SetTransportOptions(grpc::ServerBuilder& builder, size_t memory_limit) {
  // gRPC buffers a message before we see it. Near the quota it slows senders down, and past it
  // ends calls, which clients then retry.
  constexpr size_t kMinQuota = size_t{256} << 20;
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(std::max(memory_limit / 4, kMinQuota)));
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // By default two daemons would share a port without a word.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Clients ping while they wait, which by default gets them thrown out.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Frees what a vanished client held. One that is merely paused reconnects.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
}

}  // namespace

struct Server::Grpc {
  explicit Grpc(Daemon& daemon) : service(daemon) {}

  Service service;
  std::unique_ptr<grpc::Server> server;
};

Server::Server(Daemon& daemon) : daemon_(daemon), grpc_(std::make_unique<Grpc>(daemon)) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options, Daemon& daemon) {
  std::vector<ListenAddress> addresses;
  for (const std::string& text : options.listen) {
    RR_ASSIGN_OR_RETURN(const ListenAddress address, ListenAddress::Probe(text));
    if (!address.is_local && !options.allow_insecure) {
      return absl::FailedPreconditionError(
          absl::StrCat("other machines can reach ", Quote(text),
                       ", and anyone there could read and change the data; pass --allow-insecure "
                       "to accept that"));
    }
    addresses.push_back(address);
  }
  // Never undone: shutting the library down can wait ten seconds for one of its pollers.
  grpc_init();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  SetTransportOptions(builder, daemon.environment.pool.budget().limit());
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    builder.AddListeningPort(addresses[i].text, grpc::InsecureServerCredentials(), &ports[i]);
  }
  std::unique_ptr<Server> server(new Server(daemon));
  builder.RegisterService(&server->grpc_->service);
  server->grpc_->server = builder.BuildAndStart();
  if (server->grpc_->server == nullptr) {
    return absl::UnavailableError("cannot listen on " + absl::StrJoin(options.listen, " and "));
  }
  grpc::HealthCheckServiceInterface& health = *server->grpc_->server->GetHealthCheckService();
  health.SetServingStatus(v1::ReplayService::service_full_name(), false);
  health.SetServingStatus("", false);
  health.SetServingStatus("liveness", true);
  for (size_t i = 0; i < addresses.size(); ++i) {
    server->addresses_.push_back(addresses[i].WithPort(ports[i]));
  }
  return server;
}

void Server::SetReady() { grpc_->server->GetHealthCheckService()->SetServingStatus(true); }

Server::~Server() {
  if (grpc_->server == nullptr) return;
  grpc_->server->GetHealthCheckService()->Shutdown();
  daemon_.SetStatus(Error(Reason::kShuttingDown, "the daemon is shutting down"));
  if (Journal* journal = daemon_.environment.journal) journal->Hurry();
  // Without a deadline it would wait for ever on an idle writer.
  grpc_->server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
}

}  // namespace replayring
