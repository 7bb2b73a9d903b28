#pragma once

#include <grpcpp/server_context.h>

#include <optional>

#include "client/cpp/session.h"
#include "server/service/membership.h"

namespace replayring::gateway {

// A caller's call, on the thread that the gateway has given it.
struct RelayedCall {
  // How long a call that has no timeout of its own waits for a shard that is away.
  static constexpr absl::Duration kPatience = absl::Seconds(10);

  client::Shards& shards() const { return session.shards(); }
  static absl::Time Soon() { return absl::Now() + kPatience; }

  // Sends the request to one shard, once, and returns that shard's reply or error.
  absl::StatusOr<Rope> Forward(size_t shard) const;
  // If a shard's error says that there are more shards, this learns of them and returns true.
  bool FollowGrowth(const absl::Status& status) const;
  // Fails as a shard would, if the caller's header does not fit the list.
  absl::Status CheckPlace(const ShardPlace& given) const;

  const char* method;
  Rope request;
  // Absent if the caller takes the gateway for one daemon.
  std::optional<ShardPlace> place;
  client::Session& session;
  // It fires when the caller gives up, which includes its deadline.
  client::Canceller& canceller;
  // For the reply's trailers.
  grpc::CallbackServerContext& context;
};

// Call it after an attempt that the gateway does not retry. If the shard could not be reached, it
// waits a moment for the connection, since gRPC makes progress with that only while a thread waits.
void HelpReconnect(client::Connection& connection, const absl::Status& outcome);

// Serves a unary call with a shard header, by passing it on to that shard.
absl::StatusOr<Rope> PassOn(const RelayedCall& call, const ShardPlace& place);

}  // namespace replayring::gateway
