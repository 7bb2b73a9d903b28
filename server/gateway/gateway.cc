#include "server/gateway/gateway.h"

#include <atomic>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "absl/strings/strip.h"
#include "common/base/units.h"
#include "common/wire/grpc_bytes.h"
#include "server/gateway/reactors.h"
#include "server/gateway/sessions.h"
#include "server/gateway/whole_table.h"
#include "server/transport/relay.h"

namespace replayring::gateway {
namespace {

constexpr int kMaxCalls = 2048;

grpc::Status Conclude(const GrpcCall& call, const absl::Status& status) {
  // A shard's timeout already starts with these words, and GrpcCall::Conclude adds them again.
  return call.Conclude(
      ReasonOf(status) == Reason::kTimeout
          ? MakeError(Reason::kTimeout,
                      absl::StripPrefix(status.message(), "timed out waiting for "))
          : status);
}

// Refusing the call would not do. Once the process has met the limit, which binds gRPC's own
// threads too, calls to the shards hang even after the load has passed.
template <typename Action>
void ExitIfOutOfThreads(const Daemon& daemon, const Action& action) {
  try {
    action();
  } catch (const std::system_error& error) {
    daemon.environment.warn(
        absl::StrCat("the gateway exits, since it cannot start a thread (", error.what(),
                     "); raise its limit on threads, such as pids.max or TasksMax"));
    std::_Exit(EXIT_FAILURE);
  }
}

}  // namespace

class Gateway::Calls final : public Relay {
 public:
  Calls(std::vector<std::string> shards, std::optional<client::TlsOptions> tls)
      : sessions(std::move(shards), std::move(tls)) {}

  grpc::ServerUnaryReactor* StartUnary(const UnaryMethod& method, const GrpcCall& call,
                                       grpc::ByteBuffer& request,
                                       grpc::ByteBuffer& response) override {
    auto* reactor = new Reactor<grpc::ServerUnaryReactor>;
    // gRPC also calls us for a call that ended before its request came, which is not an empty one.
    if (!request.Valid()) {
      reactor->Finish(grpc::Status::CANCELLED);
      return reactor;
    }
    Start(method.name, ToRope(request), call, *reactor,
          [&response](const RelayedCall& relayed) -> absl::Status {
            RR_ASSIGN_OR_RETURN(const Rope reply, relayed.place ? PassOn(relayed, *relayed.place)
                                                                : ServeWhole(relayed));
            response = ToByteBuffer(reply);
            return absl::OkStatus();
          });
    request.Clear();
    return reactor;
  }

  BytesReactor* StartWrite(const GrpcCall& call) override {
    auto* reactor = new BlockingWriteReactor;
    Start("Write", {}, call, *reactor,
          [reactor](const RelayedCall& relayed) { return RelayWrite(relayed, *reactor); });
    return reactor;
  }

  Sessions sessions;

 private:
  using Work = std::function<absl::Status(const RelayedCall&)>;

  absl::Status Admit(absl::string_view method, const GrpcCall& call) {
    const Daemon& daemon = call.transport().daemon;
    call.transport().quota.Adjust();
    RR_RETURN_IF_ERROR(daemon.catalog.status());
    if (running_ >= kMaxCalls)
      return Error(Reason::kNoRoom, "the gateway has ", kMaxCalls,
                   " calls, which is its limit; run more gateways");
    // The limit keeps new calls out. Refusing a batch that a shard has sent would lose its windows,
    // and refusing a Renew would end leases.
    const MemoryBudget& budget = daemon.environment.pool.budget();
    if (budget.used() <= budget.limit() || method == "Renew") return absl::OkStatus();
    // Other memory is freed as calls end. Kept slices wait for a Sample, and none is let in.
    if (const size_t slices = sessions.DropKeptSlices(budget.limit() / 2); slices > 0) {
      daemon.environment.warn(
          absl::StrCat("past its --memory-limit, the gateway dropped ", slices,
                       " slices that it had drawn for calls which timed out or were cancelled"));
      if (budget.used() <= budget.limit()) return absl::OkStatus();
    }
    return Error(Reason::kNoRoom, "the messages that the gateway holds fill its --memory-limit of ",
                 FormatBytes(budget.limit()));
  }

  absl::Status Run(const char* method, const Rope& request, const GrpcCall& call,
                   client::Canceller& canceller, const Work& work) {
    RR_ASSIGN_OR_RETURN(const auto session, sessions.Of(call.Header("authorization")));
    RelayedCall relayed{method, request, std::nullopt, *session, canceller, call.context()};
    if (const absl::string_view header = call.Header(kShardHeader); !header.empty()) {
      RR_ASSIGN_OR_RETURN(relayed.place, ShardPlace::Parse(header));
    }
    return work(relayed);
  }

  template <typename AnyReactor>
  void Start(const char* method, Rope request, const GrpcCall& call, AnyReactor& reactor,
             Work work) {
    if (const absl::Status status = Admit(method, call); !status.ok())
      return reactor.Finish(call.Conclude(status));
    ++running_;
    auto job = [this, method, request = std::move(request), call, &reactor,
                work = std::move(work)] {
      ExitIfOutOfThreads(call.transport().daemon, [&] {
        const absl::Status status = Run(method, request, call, *reactor.canceller, work);
        --running_;
        reactor.Finish(Conclude(call, status));
      });
    };
    ExitIfOutOfThreads(call.transport().daemon,
                       [&] { workers_.Run(std::move(job), reactor.canceller); });
  }

  std::atomic<int> running_ = 0;
  client::Workers workers_;
};

Gateway::Gateway(std::vector<std::string> shards, std::optional<client::TlsOptions> tls)
    : calls_(std::make_unique<Calls>(std::move(shards), std::move(tls))) {}

Gateway::~Gateway() = default;

Relay& Gateway::relay() const { return *calls_; }

absl::StatusOr<bool> Gateway::AreShardsOpen() const {
  const absl::Status status = calls_->sessions.Of("").status();
  if (!absl::IsUnauthenticated(status)) RR_RETURN_IF_ERROR(status);
  return status.ok();
}

}  // namespace replayring::gateway
