// The RPCs that change records which are held, or their priorities.

#include <memory>
#include <utility>

#include "common/wire/codec.h"
#include "common/wire/envelope.h"
#include "server/service/handlers.h"
#include "server/table/updating.h"

namespace replayring {
namespace {

Reply EncodeOutcomes(Outcomes outcomes) {
  v1::UpdateResponse response;
  response.set_outcomes(std::move(outcomes));
  return Reply{Seal(response)};
}

}  // namespace

absl::StatusOr<UpdateRequest> DecodeUpdate(const v1::UpdateRequest& request, const Rope& data) {
  RR_ASSIGN_OR_RETURN(Tensor handles, DecodeNamed("handles", request.handles(), data));
  UpdateRequest update{.handles = std::move(handles),
                       .version_key = DecodeKey(request.version_key()),
                       .require_newer = request.require_newer()};
  RR_ASSIGN_OR_RETURN(update.values, DecodeTensorDict(request.patch(), data));
  if (request.has_mask()) {
    RR_ASSIGN_OR_RETURN(update.mask, DecodeNamed("mask", request.mask(), data));
  }
  if (request.has_versions()) {
    RR_ASSIGN_OR_RETURN(update.versions, DecodeNamed("versions", request.versions(), data));
  }
  return update;
}

Attempt<Answer> Serve(const v1::UpdateRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_RETURN(const UpdateRequest update, DecodeUpdate(request, context.data));
  const std::shared_ptr<const TableSchema> schema = table->schema();
  if (schema == nullptr) {
    RR_ASSIGN_OR_RETURN(const std::vector<Handle> stale, ReadHandles(update.handles));
    return EncodeOutcomes(Outcomes(stale.size(), kSkipped));
  }
  const size_t work = Patch::WorkOf(*schema, update);
  if (context.caller.MustMoveFor(work)) return Waiting::ForThread();
  RR_ASSIGN_OR_RETURN(Patch patch, Patch::Create(schema, update));
  auto attempt = [table, work, patch = std::move(patch)](const Caller& caller) -> Attempt<Reply> {
    if (caller.MustMoveFor(work)) return Waiting::ForThread();
    RR_ASSIGN_OR_WAIT(Outcomes outcomes, ApplyPatch(*table, patch, caller));
    return EncodeOutcomes(std::move(outcomes));
  };
  return WaitingCall{std::move(attempt), std::bind_front(&Table::Unpark, table)};
}

Attempt<Answer> Serve(const v1::UpdatePrioritiesRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_RETURN(const Tensor handles,
                      DecodeNamed("handles", request.handles(), context.data));
  RR_ASSIGN_OR_RETURN(const Tensor priorities,
                      DecodeNamed("priorities", request.priorities(), context.data));
  v1::UpdatePrioritiesResponse response;
  RR_ASSIGN_OR_WAIT(*response.mutable_outcomes(),
                    UpdatePriorities(*table, request.view(), handles, priorities, context.caller));
  RR_ASSIGN_OR_RETURN(*response.mutable_offer(), table->Offer(request.view()));
  return Reply{Seal(response)};
}

}  // namespace replayring
