#include "server/gateway/placing.h"

#include <algorithm>

#include "client/cpp/agreement.h"
#include "client/cpp/placement.h"

namespace replayring::gateway {

absl::StatusOr<size_t> PlaceStreams(const RelayedCall& call, v1::WriteRequest::Open& open) {
  const std::vector<std::string> streams(open.streams().begin(), open.streams().end());
  RR_ASSIGN_OR_RETURN(const client::Placement placement,
                      client::Locate(call.shards(), open.table(), streams, RelayedCall::Soon()));
  open.mutable_candidates()->Assign(placement.candidates.begin(), placement.candidates.end());
  // Locate refuses an empty list.
  const size_t shard = placement.shards.at(0);
  const auto other =
      std::ranges::find_if(placement.shards, [&](size_t own) { return own != shard; });
  if (other == placement.shards.end()) return shard;
  return Error(Reason::kBadRequest, "stream ", Quote(streams[0]), " belongs on shard ", shard,
               " and ", Quote(streams[other - placement.shards.begin()]), " on shard ", *other,
               ", but through a gateway the streams of one Write call must lie on one shard; make "
               "a call for each stream");
}

absl::StatusOr<v1::Layout> AgreeOnSchema(const RelayedCall& call, size_t shard,
                                         const std::string& table, const v1::Layout& proposed) {
  const absl::Time deadline = RelayedCall::Soon();
  RR_ASSIGN_OR_RETURN(const v1::TableInfo info,
                      client::DescribeTable(call.shards(), table, deadline));
  v1::ProposeSchemaRequest request;
  request.set_table(table);
  *request.mutable_schema() = info.has_schema() ? info.schema() : proposed;
  for (const size_t next : {info.has_schema() ? shard : 0, shard}) {
    v1::ProposeSchemaResponse response;
    RR_RETURN_IF_ERROR(
        call.session.Call(next, "ProposeSchema", Seal(request), response, {deadline}).status());
    *request.mutable_schema() = response.schema();
  }
  return request.schema();
}

}  // namespace replayring::gateway
