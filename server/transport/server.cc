#include "server/transport/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>

#include <chrono>

#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "common/base/limits.h"
#include "replayring/v1/service.grpc.pb.h"
#include "server/persistence/persistence.h"
#include "server/transport/acceptor.h"
#include "server/transport/listen_address.h"
#include "server/transport/local_channel.h"
#include "server/transport/metrics.h"
#include "server/transport/relay.h"

namespace replayring {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;

constexpr auto kShutdownGrace = std::chrono::milliseconds(500);

// Takes every method as bytes. This is what the generated WithRawCallbackMethod templates do, one
// method each; a loop keeps the list of methods in one place.
class Service final : public v1::ReplayService::Service {
 public:
  Service(Transport& transport, Relay* relay) {
    for (const UnaryMethod& method : UnaryMethods()) {
      const auto start = [&, relay](CallbackServerContext* context, const ByteBuffer* received,
                                    ByteBuffer* response) {
        const GrpcCall call(transport, transport.GateOf(method), *context);
        auto& request = *const_cast<ByteBuffer*>(received);
        return relay != nullptr ? relay->StartUnary(method, call, request, *response)
                                : StartUnary(method, call, request, *response);
      };
      MarkMethodRawCallback(
          IndexOf(method.name),
          new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(start));
    }
    const auto start = [&, relay](CallbackServerContext* context) {
      const GrpcCall call(transport, transport.write_gate, *context);
      return relay != nullptr ? relay->StartWrite(call) : StartWriteCall(call);
    };
    MarkMethodRawCallback(IndexOf("Write"),
                          new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(start));
  }

 private:
  static int IndexOf(const char* method) {
    return v1::SampleRequest::descriptor()->file()->service(0)->FindMethodByName(method)->index();
  }
};

void SetTransportOptions(grpc::ServerBuilder& builder) {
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

absl::StatusOr<ListenAddress> Bind(const std::string& text, const Server::Options& options) {
  RR_ASSIGN_OR_RETURN(ListenAddress address, ListenAddress::Bind(text));
  if (address.is_local() || options.may_be_public) return address;
  return absl::FailedPreconditionError(absl::StrCat(
      "other machines can reach ", Quote(text),
      ", so it needs --token-file or --tls-client-ca; or pass --allow-insecure to let anyone in"));
}

// A gRPC server, which starts alive but not ready.
struct Endpoint {
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<Acceptor> acceptor;

  grpc::HealthCheckServiceInterface& health() const { return *server->GetHealthCheckService(); }
};

absl::StatusOr<Endpoint> OpenEndpoint(grpc::ServerBuilder& builder,
                                      const std::vector<std::string>& texts,
                                      const Server::Options& options, Daemon& daemon,
                                      ConnectionLimit::Purpose purpose) {
  std::vector<ListenAddress> addresses;
  for (const std::string& text : texts) {
    RR_ASSIGN_OR_RETURN(ListenAddress address, Bind(text, options));
    addresses.push_back(std::move(address));
  }
  const bool is_plain = purpose == ConnectionLimit::Purpose::kHealth;
  Endpoint endpoint;
  endpoint.acceptor = std::make_unique<Acceptor>(
      std::move(addresses), builder, CredentialsFor(is_plain ? nullptr : options.certificates));
  endpoint.server = builder.BuildAndStart();
  if (endpoint.server == nullptr) {
    return absl::UnavailableError("cannot listen on " + absl::StrJoin(texts, " and "));
  }
  endpoint.health().SetServingStatus(v1::ReplayService::service_full_name(), false);
  endpoint.health().SetServingStatus("", false);
  endpoint.health().SetServingStatus("liveness", true);
  endpoint.acceptor->Start(daemon.connections, purpose);
  return endpoint;
}

// The metrics' library binds for itself, and would not say why it cannot.
absl::Status CheckMetricsAddress(const Server::Options& options) {
  RR_ASSIGN_OR_RETURN(const ListenAddress address, Bind(*options.metrics_listen, options));
  return address.is_unix() ? absl::InvalidArgumentError("--metrics-listen needs HOST:PORT")
                           : absl::OkStatus();
}

}  // namespace

struct Server::Grpc {
  std::unique_ptr<Metrics> metrics;
  std::optional<Transport> transport;
  std::optional<LocalChannel> local;
  std::optional<Service> service;
  std::vector<Endpoint> endpoints;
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
    RR_RETURN_IF_ERROR(CheckMetricsAddress(options));
    RR_ASSIGN_OR_RETURN(metrics, Metrics::Start(*options.metrics_listen, daemon));
  }
  RR_RETURN_IF_ERROR(server->StartService(options));
  if (options.health_listen) RR_RETURN_IF_ERROR(server->StartHealth(options));
  if (metrics != nullptr) server->announcements_.push_back("metrics on " + metrics->address());
  return server;
}

absl::Status Server::StartService(const Options& options) {
  grpc::ServerBuilder builder;
  SetTransportOptions(builder);
  Transport& transport =
      grpc_->transport.emplace(daemon_, [metrics = grpc_->metrics.get()](const char* method) {
        return metrics != nullptr ? metrics->ObserverOf(method) : nullptr;
      });
  if (options.relay == nullptr) grpc_->local.emplace(transport);
  builder.SetResourceQuota(transport.quota.quota());
  builder.RegisterService(&grpc_->service.emplace(transport, options.relay));
  RR_ASSIGN_OR_RETURN(Endpoint endpoint, OpenEndpoint(builder, options.listen, options, daemon_,
                                                      ConnectionLimit::Purpose::kService));
  for (const ListenAddress& address : endpoint.acceptor->addresses()) {
    announcements_.push_back("listening on " + address.text());
    is_public_ = is_public_ || !address.is_local();
  }
  grpc_->endpoints.push_back(std::move(endpoint));
  return absl::OkStatus();
}

absl::Status Server::StartHealth(const Options& options) {
  grpc::ServerBuilder builder;
  RR_ASSIGN_OR_RETURN(Endpoint endpoint, OpenEndpoint(builder, {*options.health_listen}, options,
                                                      daemon_, ConnectionLimit::Purpose::kHealth));
  announcements_.push_back("health on " + endpoint.acceptor->addresses()[0].text());
  grpc_->endpoints.push_back(std::move(endpoint));
  return absl::OkStatus();
}

void Server::SetReady() {
  for (const Endpoint& endpoint : grpc_->endpoints) endpoint.health().SetServingStatus(true);
  Refresh();
}

void Server::Refresh() {
  grpc_->transport->quota.MeasureLargest();
  const bool takes_connections = !ConnectionLimit::IsReached();
  for (const Endpoint& endpoint : grpc_->endpoints) {
    endpoint.health().SetServingStatus("connections", takes_connections);
    if (daemon_.persistence == nullptr) continue;
    endpoint.health().SetServingStatus("data-folder", !daemon_.persistence->is_folder_failing());
  }
}

Server::~Server() {
  for (Endpoint& endpoint : grpc_->endpoints) {
    endpoint.acceptor.reset();
    endpoint.health().Shutdown();
  }
  daemon_.SetStatus(Error(Reason::kShuttingDown, "the daemon is shutting down"));
  if (Journal* journal = daemon_.environment.journal) journal->Hurry();
  // Without a deadline it would wait for ever on an idle writer.
  const auto deadline = std::chrono::system_clock::now() + kShutdownGrace;
  if (grpc_->local) grpc_->local->Stop(deadline);
  for (const Endpoint& endpoint : grpc_->endpoints) endpoint.server->Shutdown(deadline);
}

}  // namespace replayring
