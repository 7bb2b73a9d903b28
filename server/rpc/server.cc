#include "server/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>

#include <chrono>
#include <deque>

#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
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
  Service(Daemon& daemon, Metrics* metrics) {
    for (const UnaryMethod& method : UnaryMethods()) {
      Gate& gate = gates_.emplace_back(method.name, method.role, daemon, metrics);
      MarkMethodRawCallback(
          IndexOf(method.name),
          new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(
              [&](CallbackServerContext* context, const ByteBuffer* request, ByteBuffer* response) {
                return StartUnary(method, {gate, *context}, *request, *response);
              }));
    }
    Gate& gate = gates_.emplace_back("Write", Role::kActor, daemon, metrics);
    MarkMethodRawCallback(
        IndexOf("Write"),
        new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(
            [&](CallbackServerContext* context) { return StartWriteCall({gate, *context}); }));
  }

 private:
  static int IndexOf(const char* method) {
    return v1::SampleRequest::descriptor()->file()->service(0)->FindMethodByName(method)->index();
  }

  std::deque<Gate> gates_;
};

void SetTransportOptions(grpc::ServerBuilder& builder, size_t memory_limit) {
  // gRPC buffers a message before we see it. Near the quota it slows senders down, and past it
  // ends calls, which clients then retry.
  constexpr size_t kMinQuota = size_t{256} << 20;
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(std::max(memory_limit / 4, kMinQuota)));
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // Clients ping while they wait, which by default gets them thrown out.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Frees what a vanished client held. One that is merely paused reconnects.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
}

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const Certificates* certificates) {
  if (certificates == nullptr) return grpc::InsecureServerCredentials();
  constexpr unsigned kRefreshSeconds = 1;
  const std::string identity = certificates->identity_path();
  grpc::experimental::TlsServerCredentialsOptions tls(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          identity, identity, certificates->client_ca_path(), kRefreshSeconds));
  tls.watch_identity_key_cert_pairs();
  if (!certificates->client_ca_path().empty()) {
    tls.watch_root_certs();
    tls.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(tls);
}

absl::StatusOr<ListenAddress> Probe(const std::string& text, const Server::Options& options) {
  RR_ASSIGN_OR_RETURN(ListenAddress address, ListenAddress::Probe(text));
  if (address.is_local || options.may_be_public) return address;
  return absl::FailedPreconditionError(absl::StrCat(
      "other machines can reach ", Quote(text),
      ", so it needs --token-file or --tls-client-ca; or pass --allow-insecure to let anyone in"));
}

// Alive, but not ready.
absl::StatusOr<std::unique_ptr<grpc::Server>> Build(grpc::ServerBuilder& builder,
                                                    const std::string& addresses) {
  // By default two daemons would share a port without a word.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return absl::UnavailableError("cannot listen on " + addresses);
  grpc::HealthCheckServiceInterface& health = *server->GetHealthCheckService();
  health.SetServingStatus(v1::ReplayService::service_full_name(), false);
  health.SetServingStatus("", false);
  health.SetServingStatus("liveness", true);
  return server;
}

}  // namespace

struct Server::Grpc {
  std::unique_ptr<Metrics> metrics;
  std::optional<Service> service;
  std::vector<std::unique_ptr<grpc::Server>> servers;
};

Server::Server(Daemon& daemon) : daemon_(daemon), grpc_(std::make_unique<Grpc>()) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options, Daemon& daemon) {
  // Never undone: shutting the library down can wait ten seconds for one of its pollers.
  grpc_init();
  // Debian's Abseil is built to track the order of every lock, gRPC's too.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  std::unique_ptr<Server> server(new Server(daemon));
  std::unique_ptr<Metrics>& metrics = server->grpc_->metrics;
  if (options.metrics_listen) {
    RR_ASSIGN_OR_RETURN(const ListenAddress address, Probe(*options.metrics_listen, options));
    RR_ASSIGN_OR_RETURN(metrics, Metrics::Start(address, daemon));
  }
  RR_RETURN_IF_ERROR(server->StartService(options));
  if (options.health_listen) RR_RETURN_IF_ERROR(server->StartHealth(options));
  if (metrics != nullptr) server->announcements_.push_back("metrics on " + metrics->address());
  return server;
}

absl::Status Server::StartService(const Options& options) {
  std::vector<ListenAddress> addresses;
  for (const std::string& text : options.listen) {
    RR_ASSIGN_OR_RETURN(addresses.emplace_back(), Probe(text, options));
  }
  grpc::ServerBuilder builder;
  SetTransportOptions(builder, daemon_.environment.pool.budget().limit());
  const auto credentials = CredentialsFor(options.certificates);
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    builder.AddListeningPort(addresses[i].text, credentials, &ports[i]);
  }
  builder.RegisterService(&grpc_->service.emplace(daemon_, grpc_->metrics.get()));
  RR_ASSIGN_OR_RETURN(auto server, Build(builder, absl::StrJoin(options.listen, " and ")));
  grpc_->servers.push_back(std::move(server));
  for (size_t i = 0; i < addresses.size(); ++i) {
    announcements_.push_back("listening on " + addresses[i].WithPort(ports[i]));
  }
  return absl::OkStatus();
}

absl::Status Server::StartHealth(const Options& options) {
  RR_ASSIGN_OR_RETURN(const ListenAddress address, Probe(*options.health_listen, options));
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(address.text, grpc::InsecureServerCredentials(), &port);
  RR_ASSIGN_OR_RETURN(auto server, Build(builder, address.text));
  grpc_->servers.push_back(std::move(server));
  announcements_.push_back("health on " + address.WithPort(port));
  return absl::OkStatus();
}

void Server::SetReady() {
  for (const auto& server : grpc_->servers) server->GetHealthCheckService()->SetServingStatus(true);
}

Server::~Server() {
  for (const auto& server : grpc_->servers) server->GetHealthCheckService()->Shutdown();
  daemon_.SetStatus(Error(Reason::kShuttingDown, "the daemon is shutting down"));
  if (Journal* journal = daemon_.environment.journal) journal->Hurry();
  // Without a deadline it would wait for ever on an idle writer.
  const auto deadline = std::chrono::system_clock::now() + kShutdownGrace;
  for (const auto& server : grpc_->servers) server->Shutdown(deadline);
}

}  // namespace replayring
