#include "server/gateway/relayed_call.h"

namespace replayring::gateway {
namespace {

// Tells a client to stay with the gateway. If the shard lists no addresses, it gets the gateway's
// list.
void MarkAsRelayed(const RelayedCall& call, v1::DescribeShardResponse& shard) {
  shard.set_gateway(true);
  if (!shard.addresses().empty()) return;
  for (const auto& connection : call.shards().connections())
    shard.add_addresses(connection->address());
}

absl::StatusOr<Rope> PassOnDescribeShard(const RelayedCall& call, const ShardPlace& place) {
  v1::DescribeShardResponse shard;
  if (place.count != call.shards().size()) {
    // The caller is looking for the list, which it must get even while its one shard is away.
    RR_ASSIGN_OR_RETURN(const auto shards, call.shards().Refresh(absl::Now()));
    shard = shards.contains(place.index) ? shards.at(place.index) : shards.begin()->second;
  } else {
    RR_ASSIGN_OR_RETURN(const Rope reply, call.Forward(place.index));
    RR_RETURN_IF_ERROR(client::ParseReply(reply, shard).status());
    if (call.shards().CountOf(shard) != call.shards().size()) call.shards().Reconsider();
  }
  MarkAsRelayed(call, shard);
  return Seal(shard);
}

}  // namespace

absl::StatusOr<Rope> RelayedCall::Forward(size_t shard) const {
  RR_ASSIGN_OR_RETURN(const auto connection, shards().At(shard));
  absl::StatusOr<Rope> reply =
      connection->Attempt(method, request, {absl::InfiniteFuture(), 0, &canceller});
  HelpReconnect(*connection, reply.status());
  // The shard has checked the token. But its invitation would lead the caller past the gateway, so
  // the caller gets an empty one, which declines.
  const absl::string_view name = method;
  return reply.ok() && (name == "ShareMemory" || name == "OpenLocalChannel") ? Rope() : reply;
}

bool RelayedCall::FollowGrowth(const absl::Status& status) const {
  if (!client::HasGrown(status)) return false;
  const size_t before = shards().size();
  return shards().Refresh(Soon()).ok() && shards().size() > before;
}

absl::Status RelayedCall::CheckPlace(const ShardPlace& given) const {
  if (given.count > shards().size()) RR_RETURN_IF_ERROR(shards().Refresh(Soon()).status());
  RR_RETURN_IF_ERROR(given.CheckCount(shards().size()));
  if (given.index < shards().size()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("there is no shard ", given.index, " behind the gateway"));
}

void HelpReconnect(client::Connection& connection, const absl::Status& outcome) {
  if (absl::IsUnavailable(outcome)) connection.Pause(absl::Milliseconds(10));
}

absl::StatusOr<Rope> PassOn(const RelayedCall& call, const ShardPlace& place) {
  const absl::string_view method = call.method;
  if (method == "DescribeShard") return PassOnDescribeShard(call, place);
  RR_RETURN_IF_ERROR(call.CheckPlace(place));
  absl::StatusOr<Rope> reply = call.Forward(place.index);
  call.FollowGrowth(reply.status());
  if (!reply.ok() || method != "Locate") return reply;
  v1::LocateResponse located;
  RR_RETURN_IF_ERROR(client::ParseReply(*reply, located).status());
  MarkAsRelayed(call, *located.mutable_shard());
  return Seal(located);
}

}  // namespace replayring::gateway
