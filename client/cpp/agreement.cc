#include "client/cpp/agreement.h"

#include <algorithm>
#include <utility>

#include "client/cpp/table_info.h"

namespace replayring::client {
namespace {

using Described = std::map<size_t, v1::DescribeTableResponse>;

// Joins the shards' descriptions. A change reaches shard 0 first, so among the shards that have
// altered a view, the one with the lowest index has its latest options.
v1::TableInfo Merge(const Described& described) {
  v1::TableInfo merged = described.begin()->second.info();
  std::map<std::string, v1::ViewInfo> views;
  for (const auto& [shard, response] : described) {
    const v1::TableInfo& own = response.info();
    if (own.has_schema() && !merged.has_schema()) *merged.mutable_schema() = own.schema();
    if (own.has_created_with() && !merged.has_created_with()) {
      *merged.mutable_options() = own.options();
      *merged.mutable_created_with() = own.created_with();
    }
    for (const v1::ViewInfo& view : own.views()) {
      v1::ViewInfo& known = views.try_emplace(view.name(), view).first->second;
      if (view.has_created_with() && !known.has_created_with()) known = view;
    }
  }
  merged.clear_views();
  for (auto& [name, view] : views) *merged.add_views() = std::move(view);
  return merged;
}

// Whether a copy of `merged` would bring the shard a view or an alteration.
bool IsBehind(const v1::TableInfo& own, const v1::TableInfo& merged) {
  return own.has_created_with() != merged.has_created_with() ||
         !std::ranges::equal(own.views(), merged.views(), {}, &v1::ViewInfo::has_created_with,
                             &v1::ViewInfo::has_created_with);
}

bool IsSame(v1::TableInfo own, const v1::TableInfo& merged) {
  if (merged.has_schema() && !own.has_schema()) *own.mutable_schema() = merged.schema();
  return own.SerializeAsString() == merged.SerializeAsString();
}

// The daemon knows which differences count, and how to name them.
absl::Status Compare(Shards& shards, size_t first, const v1::TableInfo& info, size_t other,
                     absl::Time deadline) {
  v1::DescribeTableRequest request;
  request.set_table(info.name());
  *request.mutable_expected() = info;
  const absl::Status status =
      shards.AskEach("DescribeTable", OnlyTo({{other, Seal(request)}}), Need::kNone, {deadline})
          .status();
  if (!absl::IsAlreadyExists(status)) return status;
  return Error(Reason::kOptionsDiffer, "shards ", first, " and ", other, " disagree; on shard ",
               other, ", ", status.message());
}

absl::Status CopyTable(Shards& shards, const v1::TableInfo& info,
                       const std::vector<size_t>& receivers, const CallOptions& options) {
  if (receivers.empty()) return absl::OkStatus();
  v1::CreateTableRequest copy;
  copy.set_table(info.name());
  copy.set_copy(true);
  *copy.mutable_options() = info.options();
  *copy.mutable_views() = info.views();
  if (info.has_schema()) *copy.mutable_schema() = info.schema();
  if (info.has_created_with()) *copy.mutable_created_with() = info.created_with();
  std::map<size_t, Rope> requests;
  for (const size_t shard : receivers) requests[shard] = Seal(copy);
  const absl::StatusOr<Replies> replies =
      shards.AskEach("CreateTable", OnlyTo(std::move(requests)), Need::kNone, options);
  if (absl::IsPermissionDenied(replies.status())) return absl::OkStatus();
  return replies.ok() ? replies->CheckAll() : replies.status();
}

template <typename Response>
absl::StatusOr<v1::TableInfo> InfoIn(const Rope& reply) {
  Response response;
  RR_RETURN_IF_ERROR(ParseReply(reply, response).status());
  return std::move(*response.mutable_info());
}

template <typename Response, typename Request>
absl::StatusOr<v1::TableInfo> Change(Shards& shards, const char* method, Request request,
                                     absl::Time deadline) {
  const CallOptions call{.deadline = deadline, .waits_for_room = false};
  const Rope change = Seal(request);
  RR_ASSIGN_OR_RETURN(const std::optional<Rope> only, shards.CallOnly(method, change, call));
  if (only) return InfoIn<Response>(*only);

  RR_RETURN_IF_ERROR(shards.AwaitAll(call));
  RR_RETURN_IF_ERROR(DescribeTable(shards, request.table(), deadline).status());
  request.set_check_only(true);
  RR_ASSIGN_OR_RETURN(const Replies checks, shards.Ask(method, Seal(request), Need::kAll, call));
  RR_RETURN_IF_ERROR(checks.CheckAll());
  // Of two clients with different options for a new view, the one that wins here wins everywhere.
  RR_ASSIGN_OR_RETURN(const Rope first, shards.Call(0, method, change, call));
  const auto to_others = [&](size_t shard) {
    return shard == 0 ? std::nullopt : std::optional(change);
  };
  const absl::StatusOr<Replies> others = shards.AskEach(method, to_others, Need::kAll, call);
  RR_RETURN_IF_ERROR(WithContext(others.ok() ? others->CheckAll() : others.status(),
                                 "only some shards have the change, and repeating it finishes it"));
  return InfoIn<Response>(first);
}

}  // namespace

absl::StatusOr<v1::TableInfo> DescribeTable(Shards& shards, const std::string& name,
                                            absl::Time deadline) {
  v1::DescribeTableRequest request;
  request.set_table(name);
  RR_ASSIGN_OR_RETURN(const Replies replies,
                      shards.Ask("DescribeTable", Seal(request), Need::kOne, {deadline}));
  RR_ASSIGN_OR_RETURN(const Described described, replies.Parse<v1::DescribeTableResponse>());
  v1::TableInfo info = Merge(described);
  const size_t fullest = std::ranges::max_element(described, {}, [](const auto& entry) {
                           const v1::TableInfo& own = entry.second.info();
                           return std::pair(own.has_created_with(), own.has_schema());
                         })->first;
  std::vector<size_t> behind;
  for (const auto& [shard, response] : described) {
    if (IsSame(response.info(), info)) continue;
    RR_RETURN_IF_ERROR(Compare(shards, fullest, info, shard, deadline));
    if (IsBehind(response.info(), info)) behind.push_back(shard);
  }
  std::vector<size_t> lacking;
  lacking.reserve(replies.lacking.size());
  for (const auto& [shard, error] : replies.lacking) lacking.push_back(shard);
  RR_RETURN_IF_ERROR(CopyTable(shards, info, lacking, {deadline}));
  // A shard that has no room for a view can still serve the table.
  const absl::Status status =
      CopyTable(shards, info, behind, {.deadline = deadline, .waits_for_room = false});
  if (ReasonOf(status) != Reason::kNoRoom) RR_RETURN_IF_ERROR(status);
  return info;
}

absl::StatusOr<v1::TableInfo> DescribeView(Shards& shards, const std::string& table,
                                           const std::string& view, absl::Time deadline) {
  RR_ASSIGN_OR_RETURN(v1::TableInfo info, DescribeTable(shards, table, deadline));
  if (FindOptions(info, view) == nullptr) return NoSuchView(table, view);
  return info;
}

absl::StatusOr<v1::TableInfo> CreateTable(Shards& shards, const v1::CreateTableRequest& request,
                                          absl::Time deadline) {
  RR_ASSIGN_OR_RETURN(const std::optional<Rope> reply,
                      shards.CallOnly("CreateTable", Seal(request), {deadline}));
  if (reply) return InfoIn<v1::CreateTableResponse>(*reply);
  v1::DescribeTableRequest check;
  check.set_table(request.table());
  *check.mutable_expected()->mutable_options() = request.options();
  if (request.has_schema()) *check.mutable_expected()->mutable_schema() = request.schema();
  const auto compare = [&] {
    return shards.Ask("DescribeTable", Seal(check), Need::kOne, {deadline});
  };
  absl::StatusOr<Replies> compared = compare();
  // A new shard may have yet to learn what the table was created with.
  if (absl::IsAlreadyExists(compared.status()) &&
      DescribeTable(shards, request.table(), deadline).ok())
    compared = compare();
  RR_ASSIGN_OR_RETURN(const Replies existing, std::move(compared));
  const bool is_new = existing.found.empty();
  if (is_new) {
    // Of two clients with different options, the one that wins here wins everywhere.
    RR_RETURN_IF_ERROR(shards.Call(0, "CreateTable", Seal(request), {deadline}).status());
  } else if (!existing.lacking.empty()) {
    // Only a copy has the options at creation too. A shard that dropped the table refuses one.
    const absl::Status status = DescribeTable(shards, request.table(), deadline).status();
    if (!absl::IsNotFound(status)) RR_RETURN_IF_ERROR(status);
  }
  RR_ASSIGN_OR_RETURN(const auto responses,
                      shards.Gather<v1::CreateTableResponse>(
                          "CreateTable", request, is_new ? Need::kAll : Need::kOne, deadline));
  const v1::TableInfo& first = responses.begin()->second.info();
  const auto is_level = [&](const auto& entry) { return !IsBehind(entry.second.info(), first); };
  if (std::ranges::all_of(responses, is_level)) return first;
  return DescribeTable(shards, request.table(), deadline);
}

absl::StatusOr<v1::TableInfo> CreateView(Shards& shards, const v1::CreateViewRequest& request,
                                         absl::Time deadline) {
  return Change<v1::CreateViewResponse>(shards, "CreateView", request, deadline);
}

absl::StatusOr<v1::TableInfo> AlterTable(Shards& shards, const v1::AlterRequest& request,
                                         absl::Time deadline) {
  return Change<v1::AlterResponse>(shards, "Alter", request, deadline);
}

}  // namespace replayring::client
