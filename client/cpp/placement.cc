#include "client/cpp/placement.h"

#include <algorithm>
#include <utility>

namespace replayring::client {
namespace {

using Answers = std::map<size_t, v1::LocateResponse>;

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
