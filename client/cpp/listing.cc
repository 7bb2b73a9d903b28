#include "client/cpp/listing.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "client/cpp/agreement.h"

namespace replayring::client {
namespace {

absl::Status AddPage(const v1::ListEpisodesResponse& page, bool has_totals,
                     std::vector<Episode>& episodes) {
  const int count = page.streams_size();
  const auto is_listed = [&](uint32_t i) { return std::cmp_less(i, page.stream_names_size()); };
  if (page.starts_size() != count || page.lengths_size() != count ||
      page.finished_size() != count || page.partial_size() != count ||
      page.totals_size() != (has_totals ? count : 0) ||
      !std::ranges::all_of(page.streams(), is_listed)) {
    return MalformedReply("it does not answer for each episode");
  }
  for (int i = 0; i < count; ++i) {
    episodes.push_back({page.stream_names(static_cast<int>(page.streams(i))), page.starts(i),
                        page.lengths(i), page.finished(i), page.partial(i),
                        has_totals ? std::optional(page.totals(i)) : std::nullopt});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> FetchTableNames(Shards& shards, absl::Time deadline) {
  RR_ASSIGN_OR_RETURN(const auto responses,
                      shards.Gather<v1::ListTablesResponse>("ListTables", v1::ListTablesRequest(),
                                                            Need::kOne, deadline));
  std::set<std::string> names;
  for (const auto& [shard, response] : responses)
    names.insert(response.tables().begin(), response.tables().end());
  return std::vector(names.begin(), names.end());
}

absl::StatusOr<std::vector<v1::StreamInfo>> FetchStreams(Shards& shards,
                                                         const v1::DescribeTableRequest& request,
                                                         absl::Time deadline) {
  RR_ASSIGN_OR_RETURN(const auto responses, shards.Gather<v1::DescribeTableResponse>(
                                                "DescribeTable", request, Need::kAll, deadline));
  std::vector<v1::StreamInfo> streams;
  for (const auto& [shard, response] : responses)
    streams.insert(streams.end(), response.streams().begin(), response.streams().end());
  std::ranges::sort(streams, {}, &v1::StreamInfo::name);
  return streams;
}

absl::StatusOr<std::vector<Episode>> FetchEpisodes(Session& session,
                                                   v1::ListEpisodesRequest request,
                                                   Timeout timeout) {
  Shards& shards = session.shards();
  const absl::Time deadline = session.DeadlineOf(timeout);
  // A shard that lacks the view may still hold records.
  if (shards.size() > 1)
    RR_RETURN_IF_ERROR(DescribeView(shards, request.table(), request.view(), deadline).status());
  RR_ASSIGN_OR_RETURN(auto pages, shards.Gather<v1::ListEpisodesResponse>("ListEpisodes", request,
                                                                          Need::kAll, deadline));
  std::vector<Episode> episodes;
  for (auto& [shard, page] : pages) {
    while (true) {
      RR_RETURN_IF_ERROR(AddPage(page, request.has_total(), episodes));
      if (page.next_page().empty()) break;
      request.set_page(page.next_page());
      page.Clear();
      RR_RETURN_IF_ERROR(
          session.Call(shard, "ListEpisodes", Seal(request), page, {session.DeadlineOf(timeout)})
              .status());
    }
  }
  const auto place_of = [](const Episode& one) { return std::tie(one.stream, one.start); };
  if (pages.size() > 1) std::ranges::sort(episodes, {}, place_of);
  return episodes;
}

}  // namespace replayring::client
