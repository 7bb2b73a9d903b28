// The calls that write, read and update records.

#include <algorithm>

#include "client/cpp/encoded_update.h"
#include "client/cpp/listing.h"
#include "client/cpp/table_info.h"
#include "common/wire/codec.h"
#include "server/gateway/placing.h"
#include "server/gateway/whole_table.h"
#include "server/records/patch.h"

namespace replayring::gateway {
namespace {

absl::StatusOr<bool> HasSchema(const RelayedCall& call, size_t shard, const std::string& table) {
  v1::DescribeTableRequest request;
  request.set_table(table);
  v1::DescribeTableResponse response;
  const absl::Status status =
      call.session.Call(shard, "DescribeTable", Seal(request), response, {RelayedCall::Soon()})
          .status();
  if (!absl::IsNotFound(status)) RR_RETURN_IF_ERROR(status);
  return response.info().has_schema();
}

// For both kinds of update, whose replies have the same first field.
Served SendUpdate(const RelayedCall& call, const std::vector<Handle>& handles,
                  const absl::StatusOr<client::EncodedUpdate>& update) {
  RR_RETURN_IF_ERROR(update.status());
  std::vector<size_t> away;
  RR_ASSIGN_OR_RETURN(const client::Outcomes outcomes,
                      update->Send(call.session, RelayedCall::kPatience, &away));
  // Priorities also go to the shards that hold none of the records, and those may be away.
  std::erase_if(away, [&](size_t shard) {
    return std::ranges::none_of(
        handles, [&](const Handle& handle) { return handle.stream_id >> kShardShift == shard; });
  });
  RR_RETURN_IF_ERROR(RefusePartial(
      away, "only the records of the other shards are sure to be updated; repeat the call"));
  v1::UpdateResponse response;
  response.set_outcomes(reinterpret_cast<const char*>(outcomes.data()), outcomes.size());
  return Seal(response);
}

}  // namespace

Served Serve(const RelayedCall& call, const v1::LocateRequest& request, const Rope& /*data*/) {
  v1::LocateRequest asked = request;
  asked.clear_candidates();
  RR_ASSIGN_OR_RETURN(const auto shards,
                      call.shards().Gather<v1::LocateResponse>(
                          call.method, asked, client::Need::kAll, RelayedCall::Soon()));
  v1::LocateResponse whole = shards.at(0);
  whole.mutable_shard()->clear_addresses();
  whole.mutable_shard()->set_gateway(true);
  for (const auto& [shard, own] : shards) {
    for (int i = 0; i < std::min(own.held_size(), whole.held_size()); ++i)
      whole.set_held(i, whole.held(i) || own.held(i));
  }
  return Seal(whole);
}

Served Serve(const RelayedCall& call, const v1::ProposeSchemaRequest& request,
             const Rope& /*data*/) {
  v1::ProposeSchemaResponse response;
  RR_ASSIGN_OR_RETURN(*response.mutable_schema(),
                      AgreeOnSchema(call, 0, request.table(), request.schema()));
  return Seal(response);
}

Served Serve(const RelayedCall& call, const v1::InsertRequest& request, const Rope& data) {
  v1::WriteRequest::Open open;
  open.set_table(request.table());
  open.add_streams(request.stream());
  RR_ASSIGN_OR_RETURN(const size_t shard, PlaceStreams(call, open));
  RR_ASSIGN_OR_RETURN(const bool has_schema, HasSchema(call, shard, request.table()));
  if (!has_schema) {
    // A request that the shard would refuse must not give the table its schema.
    RR_RETURN_IF_ERROR(TimeoutOf(request).status());
    RR_RETURN_IF_ERROR(CheckWriterFields(request));
    RR_ASSIGN_OR_RETURN(const TensorDict records, DecodeTensorDict(request.records(), data));
    RR_ASSIGN_OR_RETURN(const Schema schema, Schema::Of(records, 1));
    const int64_t count = records.Leaves()[0].second.shape()[0];
    RR_RETURN_IF_ERROR(schema.Columns(records, {count}).status());
    RR_RETURN_IF_ERROR(AgreeOnSchema(call, shard, request.table(), EncodeSchema(schema)).status());
  }
  Served reply = call.Forward(shard);
  call.session.ExpireOffers(request.table());
  return reply;
}

Served Serve(const RelayedCall& call, const v1::ReadRequest& /*request*/, const Rope& /*data*/) {
  RR_ASSIGN_OR_RETURN(
      const client::Replies replies,
      call.shards().Ask(call.method, call.request, client::Need::kOne, {RelayedCall::Soon()}));
  RR_RETURN_IF_ERROR(replies.CheckAny());
  return replies.found.begin()->second;
}

Served Serve(const RelayedCall& call, const v1::ListEpisodesRequest& request,
             const Rope& /*data*/) {
  if (!request.page().empty())
    return Error(Reason::kBadRequest, "a gateway lists all episodes in its first page");
  RR_ASSIGN_OR_RETURN(const std::vector<client::Episode> episodes,
                      client::FetchEpisodes(call.session, request, RelayedCall::kPatience));
  v1::ListEpisodesResponse page;
  for (const client::Episode& episode : episodes) {
    if (page.stream_names().empty() || *page.stream_names().rbegin() != episode.stream)
      page.add_stream_names(episode.stream);
    page.add_streams(page.stream_names_size() - 1);
    page.add_starts(episode.start);
    page.add_lengths(episode.length);
    page.add_finished(episode.finished);
    page.add_partial(episode.partial);
    if (episode.total) page.add_totals(*episode.total);
  }
  return Seal(page);
}

Served Serve(const RelayedCall& call, const v1::UpdateRequest& request, const Rope& data) {
  RR_ASSIGN_OR_RETURN(const UpdateRequest update, DecodeUpdate(request, data));
  RR_ASSIGN_OR_RETURN(const std::vector<Handle> handles, ReadHandles(update.handles));
  // The client would refuse the first for another reason than a daemon, and pass over the second.
  const int64_t count = std::ssize(handles);
  for (const auto& [key, leaf] : update.values.Leaves()) {
    if (StartsWith(leaf.shape(), {count})) continue;
    return Error(Reason::kSchemaMismatch, "key ", KeyName(key), " has the shape ",
                 ShapeName(leaf.shape()), ", but there are ", count, " handles");
  }
  if (!request.patch().non_tensors().empty())
    return Error(Reason::kBadRequest, "a patch needs one value for each handle");
  const client::UpdateOptions options{update.mask, update.version_key, update.versions,
                                      update.require_newer};
  return SendUpdate(
      call, handles,
      client::EncodedUpdate::OfPatch(request.table(), update.handles, update.values, options));
}

Served Serve(const RelayedCall& call, const v1::UpdatePrioritiesRequest& request,
             const Rope& data) {
  RR_ASSIGN_OR_RETURN(const Tensor pairs, DecodeTensor(request.handles(), data));
  RR_ASSIGN_OR_RETURN(const std::vector<Handle> handles, ReadHandles(pairs));
  RR_ASSIGN_OR_RETURN(const Tensor priorities, DecodeTensor(request.priorities(), data));
  const std::string view = request.view().empty() ? client::kDefaultView : request.view();
  return SendUpdate(call, handles,
                    client::EncodedUpdate::OfPriorities(request.table(), view, pairs, priorities));
}

}  // namespace replayring::gateway
