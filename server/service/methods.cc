#include "server/service/methods.h"

#include <type_traits>
#include <utility>

#include "common/wire/envelope.h"
#include "server/service/handlers.h"

namespace replayring {
namespace {

// For a token that is limited to tables. Parameters belong to none, and lists are filtered.
template <typename Request>
absl::Status CheckScope(const Grant& grant, const Request& request) {
  if constexpr (std::is_same_v<Request, v1::StatsRequest>) {
    return request.table().empty() ? absl::OkStatus() : grant.CheckTable(request.table());
  } else if constexpr (requires { request.table(); }) {
    return grant.CheckTable(request.table());
  } else if constexpr (std::is_same_v<Request, v1::CheckpointRequest> ||
                       std::is_same_v<Request, v1::DrainShardRequest>) {
    return grant.CheckWholeDaemon();
  } else {
    return absl::OkStatus();
  }
}

// The calls that show a lack of memory, or end it, and the one that keeps leases open. Others are
// refused while replies that nobody reads have filled the limit.
template <typename Request>
constexpr bool MustAlwaysAnswer() {
  return std::is_same_v<Request, v1::StatsRequest> ||
         std::is_same_v<Request, v1::DescribeShardRequest> ||
         std::is_same_v<Request, v1::ClearTableRequest> ||
         std::is_same_v<Request, v1::DropTableRequest> ||
         std::is_same_v<Request, v1::DropViewRequest> ||
         std::is_same_v<Request, v1::DropStreamRequest> ||
         std::is_same_v<Request, v1::RenewRequest>;
}

template <typename Request>
Attempt<Answer> ParseAndServe(Daemon& daemon, const Grant& grant, const Rope& message,
                              const Caller& caller) {
  if (caller.MustMoveFor(message.size())) return Waiting::ForThread();
  Request request;
  RR_ASSIGN_OR_RETURN(Rope data, Unseal(message, request));
  RR_RETURN_IF_ERROR(CheckScope(grant, request));
  if (!MustAlwaysAnswer<Request>()) {
    RR_RETURN_IF_ERROR(daemon.environment.pool.budget().ReserveReply(0).status());
  }
  CallContext context{daemon, grant, std::move(data), caller};
  return Serve(request, context);
}

constexpr UnaryMethod kMethods[] = {
    {"CreateTable", Role::kLearner, ParseAndServe<v1::CreateTableRequest>},
    {"DescribeTable", Role::kActor, ParseAndServe<v1::DescribeTableRequest>},
    {"ListTables", Role::kActor, ParseAndServe<v1::ListTablesRequest>},
    {"ClearTable", Role::kAdmin, ParseAndServe<v1::ClearTableRequest>},
    {"DropTable", Role::kAdmin, ParseAndServe<v1::DropTableRequest>},
    {"DropStream", Role::kAdmin, ParseAndServe<v1::DropStreamRequest>},
    {"EndStreams", Role::kLearner, ParseAndServe<v1::EndStreamsRequest>},
    {"ProposeSchema", Role::kActor, ParseAndServe<v1::ProposeSchemaRequest>},
    {"CreateView", Role::kLearner, ParseAndServe<v1::CreateViewRequest>},
    {"DropView", Role::kAdmin, ParseAndServe<v1::DropViewRequest>},
    {"Alter", Role::kLearner, ParseAndServe<v1::AlterRequest>},
    {"Stats", Role::kActor, ParseAndServe<v1::StatsRequest>},
    {"Checkpoint", Role::kAdmin, ParseAndServe<v1::CheckpointRequest>},
    {"Insert", Role::kActor, ParseAndServe<v1::InsertRequest>},
    {"Sample", Role::kLearner, ParseAndServe<v1::SampleRequest>},
    {"CanSample", Role::kLearner, ParseAndServe<v1::CanSampleRequest>},
    {"ShareMemory", Role::kLearner, ParseAndServe<v1::ShareMemoryRequest>},
    {"OpenLocalChannel", Role::kActor, ParseAndServe<v1::OpenLocalChannelRequest>},
    {"Read", Role::kLearner, ParseAndServe<v1::ReadRequest>},
    {"ListEpisodes", Role::kLearner, ParseAndServe<v1::ListEpisodesRequest>},
    {"Update", Role::kLearner, ParseAndServe<v1::UpdateRequest>},
    {"UpdatePriorities", Role::kLearner, ParseAndServe<v1::UpdatePrioritiesRequest>},
    {"Publish", Role::kLearner, ParseAndServe<v1::PublishRequest>},
    {"Fetch", Role::kActor, ParseAndServe<v1::FetchRequest>},
    {"DescribeShard", Role::kActor, ParseAndServe<v1::DescribeShardRequest>},
    {"DrainShard", Role::kAdmin, ParseAndServe<v1::DrainShardRequest>},
    {"Locate", Role::kActor, ParseAndServe<v1::LocateRequest>},
    {"Acknowledge", Role::kLearner, ParseAndServe<v1::AcknowledgeRequest>},
    {"Renew", Role::kLearner, ParseAndServe<v1::RenewRequest>},
    {"Release", Role::kLearner, ParseAndServe<v1::ReleaseRequest>},
};

}  // namespace

std::span<const UnaryMethod> UnaryMethods() { return kMethods; }

}  // namespace replayring
