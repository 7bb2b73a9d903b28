#include "server/rpc/methods.h"

#include <utility>

#include "server/rpc/handlers.h"
#include "tensor/envelope.h"

namespace replayring {
namespace {

template <typename Request>
absl::StatusOr<Answer> ParseAndServe(Daemon& daemon, const Rope& message, Wakeups& wakeups) {
  Request request;
  RR_ASSIGN_OR_RETURN(Rope data, Unseal(message, request));
  CallContext context{daemon, std::move(data), wakeups};
  return Serve(request, context);
}

constexpr UnaryMethod kMethods[] = {
    {"CreateTable", ParseAndServe<v1::CreateTableRequest>},
    {"DescribeTable", ParseAndServe<v1::DescribeTableRequest>},
    {"ListTables", ParseAndServe<v1::ListTablesRequest>},
    {"ClearTable", ParseAndServe<v1::ClearTableRequest>},
    {"DropTable", ParseAndServe<v1::DropTableRequest>},
    {"DropStream", ParseAndServe<v1::DropStreamRequest>},
    {"EndStreams", ParseAndServe<v1::EndStreamsRequest>},
    {"ProposeSchema", ParseAndServe<v1::ProposeSchemaRequest>},
    {"Stats", ParseAndServe<v1::StatsRequest>},
    {"Checkpoint", ParseAndServe<v1::CheckpointRequest>},
    {"Insert", ParseAndServe<v1::InsertRequest>},
    {"Sample", ParseAndServe<v1::SampleRequest>},
    {"CanSample", ParseAndServe<v1::CanSampleRequest>},
    {"Read", ParseAndServe<v1::ReadRequest>},
    {"Update", ParseAndServe<v1::UpdateRequest>},
    {"UpdatePriorities", ParseAndServe<v1::UpdatePrioritiesRequest>},
    {"Publish", ParseAndServe<v1::PublishRequest>},
    {"Fetch", ParseAndServe<v1::FetchRequest>},
};

}  // namespace

std::span<const UnaryMethod> UnaryMethods() { return kMethods; }

}  // namespace replayring
