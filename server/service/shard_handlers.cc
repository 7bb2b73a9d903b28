// The RPCs of shard.proto.

#include "common/base/limits.h"
#include "common/wire/envelope.h"
#include "server/records/fencing.h"
#include "server/service/handlers.h"

namespace replayring {

Attempt<Answer> Serve(const v1::DescribeShardRequest& /*request*/, CallContext& context) {
  return Reply{Seal(context.daemon.membership.Describe())};
}

Attempt<Answer> Serve(const v1::DrainShardRequest& request, CallContext& context) {
  RR_RETURN_IF_ERROR(context.daemon.catalog.status());
  RR_ASSIGN_OR_RETURN(const std::optional<double> timeout, TimeoutOf(request));
  context.daemon.catalog.SetDraining(request.draining());
  if (context.daemon.persistence == nullptr) return Reply();
  v1::CheckpointRequest checkpoint;
  if (timeout) checkpoint.set_timeout_seconds(*timeout);
  return Serve(checkpoint, context);
}

Attempt<Answer> Serve(const v1::LocateRequest& request, CallContext& context) {
  if (context.caller.MustMoveFor(request.streams_size() * size_t{1024}))
    return Waiting::ForThread();
  const Claim claim{.streams = {request.streams().begin(), request.streams().end()},
                    .writer_id = 1};
  RR_RETURN_IF_ERROR(CheckClaim(claim));
  if (std::cmp_greater(request.candidates_size(), kMaxShards)) {
    return Error(Reason::kTooLarge, "there are more than ", kMaxShards, " candidates");
  }
  const auto table = context.daemon.catalog.Find(request.table());
  if (!absl::IsNotFound(table.status())) RR_RETURN_IF_ERROR(table.status());
  Membership& membership = context.daemon.membership;
  membership.NoteCandidates({request.candidates().begin(), request.candidates().end()});

  v1::LocateResponse response;
  *response.mutable_shard() = membership.Describe();
  const std::vector<bool> held =
      table.ok() ? (*table)->Holds(claim.streams) : std::vector<bool>(claim.streams.size());
  response.mutable_held()->Add(held.begin(), held.end());
  for (const std::string& stream : claim.streams) response.add_scores(membership.Score(stream));
  return Reply{Seal(response)};
}

}  // namespace replayring
