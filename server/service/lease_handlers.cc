// The RPCs that take a receipt.

#include <functional>

#include "common/wire/codec.h"
#include "common/wire/envelope.h"
#include "server/service/handlers.h"
#include "server/table/leasing.h"

namespace replayring {
namespace {

// In bytes copied, for each byte of a receipt.
constexpr size_t kWorkOfReceipt = 256;

absl::StatusOr<UpdateRequest> DecodePatch(const v1::AcknowledgeRequest& request, const Rope& data) {
  if (!request.has_handles() || !request.has_patch())
    return Error(Reason::kBadRequest, "a patch and its handles come together");
  RR_ASSIGN_OR_RETURN(Tensor handles, DecodeNamed("handles", request.handles(), data));
  RR_ASSIGN_OR_RETURN(TensorDict values, DecodeTensorDict(request.patch(), data));
  return UpdateRequest{std::move(handles), std::move(values)};
}

}  // namespace

Attempt<Answer> Serve(const v1::AcknowledgeRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  size_t work = request.receipt().size() * kWorkOfReceipt;
  std::optional<Patch> patch;
  // A table without a schema has leased nothing.
  if (const auto schema = table->schema();
      schema != nullptr && (request.has_patch() || request.has_handles())) {
    RR_ASSIGN_OR_RETURN(const UpdateRequest update, DecodePatch(request, context.data));
    work += Patch::WorkOf(*schema, update);
    if (context.caller.MustMoveFor(work)) return Waiting::ForThread();
    RR_ASSIGN_OR_RETURN(patch, Patch::Create(schema, update));
  }
  auto attempt = [table, work, patch = std::move(patch),
                  presented = ReceiptRequest{request.view(), request.receipt()}](
                     const Caller& caller) -> Attempt<Reply> {
    if (caller.MustMoveFor(work)) return Waiting::ForThread();
    RR_ASSIGN_OR_WAIT(const Acknowledgement done,
                      Acknowledge(*table, presented, patch ? &*patch : nullptr, caller));
    v1::AcknowledgeResponse response;
    response.set_finished(done.finished);
    return Reply{Seal(response), done.event};
  };
  return WaitingCall{std::move(attempt), std::bind_front(&Table::Unpark, table)};
}

Attempt<Answer> Serve(const v1::RenewRequest& request, CallContext& context) {
  if (context.caller.MustMoveFor(request.receipt().size() * kWorkOfReceipt))
    return Waiting::ForThread();
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_ASSIGN_OR_RETURN(const v1::RenewResponse response,
                      RenewLeases(*table, {request.view(), request.receipt()}));
  return Reply{Seal(response)};
}

Attempt<Answer> Serve(const v1::ReleaseRequest& request, CallContext& context) {
  if (context.caller.MustMoveFor(request.receipt().size() * kWorkOfReceipt))
    return Waiting::ForThread();
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  RR_RETURN_IF_ERROR(ReleaseLeases(*table, {request.view(), request.receipt()}, !request.unseen()));
  return Reply();
}

}  // namespace replayring
