#include "server/gateway/whole_table.h"

#include <map>

#include "absl/strings/str_join.h"

namespace replayring::gateway {
namespace {

template <typename Request>
Served ParseAndServe(const RelayedCall& call) {
  Request request;
  RR_ASSIGN_OR_RETURN(const Rope data, Unseal(call.request, request));
  Served reply = Serve(call, request, data);
  if constexpr (requires { request.table(); }) {
    if (!absl::IsNotFound(reply.status()) && !absl::IsInvalidArgument(reply.status())) return reply;
    // The call may have failed before any shard saw it, whereas a daemon checks the token first. So
    // shard 0 is sent a request with only the table, which changes nothing, to see if it is
    // allowed.
    Request bare;
    bare.set_table(request.table());
    RelayedCall probe = call;
    probe.request = Seal(bare);
    if (Served refused = probe.Forward(0); absl::IsPermissionDenied(refused.status()))
      return refused;
  }
  return reply;
}

// For the changes that are the same on every shard, and have an empty reply.
template <typename Request>
Served Command(const RelayedCall& call) {
  Request request;
  RR_RETURN_IF_ERROR(Unseal(call.request, request).status());
  client::CallOptions options{RelayedCall::Soon(), 0, &call.canceller};
  if constexpr (requires { request.timeout_seconds(); }) {
    RR_ASSIGN_OR_RETURN(options.deadline, DeadlineOf(request));
    options.timeout_field = Request::kTimeoutSecondsFieldNumber;
  }
  RR_RETURN_IF_ERROR(call.shards().Command(call.method, call.request, options));
  if constexpr (std::is_same_v<Request, v1::DropViewRequest>) {
    call.session.ForgetGatherer(request.table(), request.view());
  } else if constexpr (std::is_same_v<Request, v1::DropTableRequest> ||
                       std::is_same_v<Request, v1::ClearTableRequest>) {
    call.session.ForgetGatherers(request.table());
  } else if constexpr (requires { request.table(); }) {
    call.session.ExpireOffers(request.table());
  }
  return Rope();
}

Served AskFirstShard(const RelayedCall& call) { return call.Forward(0); }

}  // namespace

absl::Status RefusePartial(const std::vector<size_t>& away, absl::string_view consequence) {
  if (away.empty()) return absl::OkStatus();
  const bool is_one = away.size() == 1;
  return absl::UnavailableError(absl::StrCat(is_one ? "shard " : "shards ",
                                             absl::StrJoin(away, ", "), is_one ? " is" : " are",
                                             " away, so ", consequence));
}

absl::StatusOr<Rope> ServeWhole(const RelayedCall& call) {
  static const auto& handlers = *new std::map<absl::string_view, Served (*)(const RelayedCall&)>{
      {"CreateTable", ParseAndServe<v1::CreateTableRequest>},
      {"DescribeTable", ParseAndServe<v1::DescribeTableRequest>},
      {"ListTables", ParseAndServe<v1::ListTablesRequest>},
      {"CreateView", ParseAndServe<v1::CreateViewRequest>},
      {"Alter", ParseAndServe<v1::AlterRequest>},
      {"Stats", ParseAndServe<v1::StatsRequest>},
      {"DescribeShard", ParseAndServe<v1::DescribeShardRequest>},
      {"Locate", ParseAndServe<v1::LocateRequest>},
      {"ProposeSchema", ParseAndServe<v1::ProposeSchemaRequest>},
      {"Insert", ParseAndServe<v1::InsertRequest>},
      {"Read", ParseAndServe<v1::ReadRequest>},
      {"ListEpisodes", ParseAndServe<v1::ListEpisodesRequest>},
      {"Update", ParseAndServe<v1::UpdateRequest>},
      {"UpdatePriorities", ParseAndServe<v1::UpdatePrioritiesRequest>},
      {"Sample", ParseAndServe<v1::SampleRequest>},
      {"CanSample", ParseAndServe<v1::CanSampleRequest>},
      {"Acknowledge", ParseAndServe<v1::AcknowledgeRequest>},
      {"Renew", ParseAndServe<v1::RenewRequest>},
      {"Release", ParseAndServe<v1::ReleaseRequest>},
      {"ClearTable", Command<v1::ClearTableRequest>},
      {"DropTable", Command<v1::DropTableRequest>},
      {"DropStream", Command<v1::DropStreamRequest>},
      {"EndStreams", Command<v1::EndStreamsRequest>},
      {"DropView", Command<v1::DropViewRequest>},
      {"Checkpoint", Command<v1::CheckpointRequest>},
      {"DrainShard", Command<v1::DrainShardRequest>},
      {"Publish", AskFirstShard},
      {"Fetch", AskFirstShard},
      {"ShareMemory", AskFirstShard},
      {"OpenLocalChannel", AskFirstShard},
  };
  const auto handler = handlers.find(call.method);
  if (handler == handlers.end()) return absl::UnimplementedError("the gateway lacks this method");
  while (true) {
    const bool is_one_daemon = call.shards().size() == 1 && handler->first != "DescribeShard";
    Served reply = is_one_daemon ? call.Forward(0) : handler->second(call);
    if (!call.FollowGrowth(reply.status())) return reply;
  }
}

}  // namespace replayring::gateway
