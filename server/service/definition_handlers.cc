// The RPCs that create and alter tables and views.

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "common/wire/codec.h"
#include "common/wire/envelope.h"
#include "server/persistence/persistence.h"
#include "server/schema/edits.h"
#include "server/service/handlers.h"
#include "server/table/changing.h"

namespace replayring {
namespace {

template <typename Response>
Reply DescribeInReply(Table& table, uint64_t event) {
  Response response;
  if constexpr (requires { response.info(); }) *response.mutable_info() = table.Describe();
  return {Seal(response), event};
}

// A change to such a table needs a checkpoint. Recovery cuts the units of a view that only the log
// has from the oldest record that is left, and they might then not be those that were acknowledged.
bool HasUnitsInQueues(Table& table) {
  const auto definition = table.definition();
  return std::ranges::any_of(definition->saved.views(), &disk::Definition::View::is_queue) &&
         table.Stats().size() > 0;
}

template <typename Response>
WaitingCall CallToChange(const CallContext& context, const std::shared_ptr<Table>& table,
                         TableChange::Request request) {
  // The change may still need the table while it is destroyed.
  const std::shared_ptr<TableChange> change(new TableChange(*table, std::move(request)),
                                            [table](const TableChange* ended) { delete ended; });
  Persistence* const persistence = context.daemon.persistence;
  auto attempt = [table, change, persistence, defined = table->defined(),
                  event = std::optional<uint64_t>(),
                  checkpoint = uint64_t{0}](const Caller& caller) mutable -> Attempt<Reply> {
    if (!event) {
      RR_ASSIGN_OR_WAIT(event, change->Run(caller));
      if (persistence != nullptr && *event > defined && HasUnitsInQueues(*table))
        checkpoint = persistence->RequestCheckpoint();
    }
    if (checkpoint != 0) {
      // If it fails, the log still has the change.
      Attempt<Done> saved = persistence->AwaitCheckpoint(checkpoint, caller);
      if (saved.waiting() != nullptr) return std::move(saved).unfinished();
    }
    return DescribeInReply<Response>(*table, *event);
  };
  auto unpark = [table, persistence](const Waiter& waiter) {
    table->Unpark(waiter);
    if (persistence != nullptr) persistence->Unpark(waiter);
  };
  return {std::move(attempt), std::move(unpark)};
}

}  // namespace

Attempt<Answer> Serve(const v1::CreateTableRequest& request, CallContext& context) {
  Catalog& catalog = context.daemon.catalog;
  if (request.copy()) {
    RR_ASSIGN_OR_RETURN(const auto table, catalog.CreateCopy(request));
    v1::CreateTableRequest only_views = request;
    only_views.clear_created_with();
    return CallToChange<v1::CreateTableResponse>(
        context, table,
        {.edit = [request](disk::Definition& saved) { return FollowCopy(saved, request); },
         .edit_without_evicting =
             [only_views](disk::Definition& saved) { return FollowCopy(saved, only_views); }});
  }
  if (request.has_created_with() || !request.views().empty()) {
    return Error(Reason::kBadRequest, "only a copy has created_with and views: use CreateView");
  }
  std::optional<Schema> schema;
  if (request.has_schema()) {
    RR_ASSIGN_OR_RETURN(schema, DecodeSchema(request.schema()));
  }
  RR_ASSIGN_OR_RETURN(const auto table, catalog.Create(request.table(), request.options(), schema));
  return DescribeInReply<v1::CreateTableResponse>(*table, table->defined());
}

Attempt<Answer> Serve(const v1::CreateViewRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  const auto edit = [request](disk::Definition& saved) {
    return AddView(saved, request.view(), request.options());
  };
  return CallToChange<v1::CreateViewResponse>(context, table,
                                              {.edit = edit, .check_only = request.check_only()});
}

Attempt<Answer> Serve(const v1::DropViewRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  return CallToChange<v1::DropViewResponse>(
      context, table,
      {[view = request.view()](disk::Definition& saved) { return RemoveView(saved, view); }});
}

Attempt<Answer> Serve(const v1::AlterRequest& request, CallContext& context) {
  if (request.evict())
    RR_RETURN_IF_ERROR(context.grant.CheckRole(Role::kAdmin, "Alter with evict"));
  RR_ASSIGN_OR_RETURN(const auto table, context.daemon.catalog.Find(request.table()));
  const auto edit = [request](disk::Definition& saved) {
    return AlterView(saved, request.view(), request.options(),
                     {request.changed().begin(), request.changed().end()});
  };
  return CallToChange<v1::AlterResponse>(context, table,
                                         {edit, request.evict(), request.check_only()});
}

}  // namespace replayring
