#include "client/cpp/placement.h"

#include <algorithm>
#include <utility>

namespace replayring::client {
namespace {

using Answers = std::map<size_t, v1::LocateResponse>;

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

absl::Status CopyTable(Shards& shards, const v1::TableInfo& info, const Replies& described,
                       absl::Time deadline) {
  v1::CreateTableRequest copy;
  copy.set_table(info.name());
  copy.set_copy(true);
  *copy.mutable_options() = info.options();
  if (info.has_schema()) *copy.mutable_schema() = info.schema();
  std::map<size_t, Rope> requests;
  for (const auto& [shard, error] : described.lacking) requests[shard] = Seal(copy);
  const absl::StatusOr<Replies> replies =
      shards.AskEach("CreateTable", OnlyTo(std::move(requests)), Need::kNone, {deadline});
  if (absl::IsPermissionDenied(replies.status())) return absl::OkStatus();
  return replies.ok() && !replies->lacking.empty() ? replies->lacking.begin()->second
                                                   : replies.status();
}

absl::StatusOr<std::map<size_t, size_t>> FindHolders(const std::vector<std::string>& streams,
                                                     const Answers& answers) {
  std::map<size_t, size_t> holders;
  for (const auto& [shard, answer] : answers) {
    if (std::cmp_not_equal(answer.held_size(), streams.size()) ||
        answer.scores_size() != answer.held_size()) {
      return MalformedReply("it does not answer for each stream");
    }
    for (int i = 0; i < answer.held_size(); ++i) {
      if (!answer.held(i) || holders.emplace(i, shard).second) continue;
      return absl::AlreadyExistsError(
          absl::StrCat("stream ", Quote(streams[i]), " is on both shard ", holders[i],
                       " and shard ", shard, ": use another name, or drop it from both"));
    }
  }
  return holders;
}

std::vector<uint32_t> CandidatesIn(const Shards& shards, const Answers& answers) {
  size_t listed_by_all = answers.size();
  for (const auto& [shard, answer] : answers)
    listed_by_all = std::min(listed_by_all, shards.CountOf(answer.shard()));
  std::vector<uint32_t> candidates;
  for (const auto& [shard, answer] : answers) {
    if (shard < listed_by_all && !answer.shard().draining()) candidates.push_back(shard);
  }
  return candidates;
}

}  // namespace

absl::StatusOr<v1::TableInfo> DescribeTable(Shards& shards, const std::string& name,
                                            absl::Time deadline) {
  v1::DescribeTableRequest request;
  request.set_table(name);
  RR_ASSIGN_OR_RETURN(const Replies replies,
                      shards.Ask("DescribeTable", Seal(request), Need::kOne, {deadline}));
  RR_ASSIGN_OR_RETURN(const auto responses, replies.Parse<v1::DescribeTableResponse>());
  const auto fullest = std::ranges::max_element(
      responses, {}, [](const auto& entry) { return entry.second.info().has_schema(); });
  const v1::TableInfo& info = fullest->second.info();
  for (const auto& [shard, response] : responses) {
    v1::TableInfo other = response.info();
    if (info.has_schema() && !other.has_schema()) *other.mutable_schema() = info.schema();
    if (other.SerializeAsString() == info.SerializeAsString()) continue;
    RR_RETURN_IF_ERROR(Compare(shards, fullest->first, info, shard, deadline));
  }
  if (!replies.lacking.empty()) RR_RETURN_IF_ERROR(CopyTable(shards, info, replies, deadline));
  return info;
}

absl::StatusOr<v1::TableInfo> CreateTable(Shards& shards, const v1::CreateTableRequest& request,
                                          absl::Time deadline) {
  RR_ASSIGN_OR_RETURN(const std::optional<Rope> reply,
                      shards.CallOnly("CreateTable", Seal(request), {deadline}));
  if (v1::CreateTableResponse response; reply) {
    RR_RETURN_IF_ERROR(ParseReply(*reply, response).status());
    return response.info();
  }
  v1::DescribeTableRequest check;
  check.set_table(request.table());
  *check.mutable_expected()->mutable_options() = request.options();
  if (request.has_schema()) *check.mutable_expected()->mutable_schema() = request.schema();
  RR_ASSIGN_OR_RETURN(const Replies existing,
                      shards.Ask("DescribeTable", Seal(check), Need::kOne, {deadline}));
  const bool is_new = existing.found.empty();
  // Of two clients with different options, the one that wins here wins everywhere.
  if (is_new) RR_RETURN_IF_ERROR(shards.Call(0, "CreateTable", Seal(request), {deadline}).status());
  RR_ASSIGN_OR_RETURN(const auto responses,
                      shards.Gather<v1::CreateTableResponse>(
                          "CreateTable", request, is_new ? Need::kAll : Need::kOne, deadline));
  return responses.begin()->second.info();
}

absl::StatusOr<Placement> Locate(Shards& shards, const std::string& table,
                                 const std::vector<std::string>& streams, absl::Time deadline) {
  Placement placement;
  v1::LocateRequest request;
  request.set_table(table);
  request.mutable_streams()->Add(streams.begin(), streams.end());
  for (Need need = Need::kOne;;) {
    request.mutable_candidates()->Assign(placement.candidates.begin(), placement.candidates.end());
    RR_ASSIGN_OR_RETURN(const Replies replies,
                        shards.Ask("Locate", Seal(request), need, {deadline}));
    RR_ASSIGN_OR_RETURN(const Answers answers, replies.Parse<v1::LocateResponse>());
    RR_ASSIGN_OR_RETURN(const auto holders, FindHolders(streams, answers));
    if (holders.size() < streams.size()) {
      if (!replies.away.empty()) {
        need = Need::kAll;
        continue;
      }
      const std::vector<uint32_t> actual = CandidatesIn(shards, answers);
      if (actual.empty())
        return Error(Reason::kDraining, "every shard is draining, so none takes a stream");
      if (std::exchange(placement.candidates, actual) != actual) continue;
    }
    for (int i = 0; i < std::ssize(streams); ++i) {
      const auto score = [&](uint32_t shard) { return answers.at(shard).scores(i); };
      placement.shards.push_back(
          holders.contains(i) ? holders.at(i) : std::ranges::max(placement.candidates, {}, score));
    }
    return placement;
  }
}

}  // namespace replayring::client
