#include "server/cli/stats_view.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/units.h"
#include "server/cli/columns.h"

namespace replayring {
namespace {

// A side that waits for less of the time than this is not worth a word.
constexpr double kNotableWait = 0.1;

std::string Percent(double part, double whole) {
  return whole > 0 ? absl::StrFormat("%.0f%%", 100 * std::min(part / whole, 1.0)) : "-";
}

std::string Ratio(double sampled, double inserted) {
  return inserted > 0 ? absl::StrFormat("%.2f", sampled / inserted) : "-";
}

// The figures of a table or a view over some time.
struct Flow {
  void Add(const v1::TableStats& before, const v1::TableStats& after) {
    // A count that fell has been reset, by a restart or by clearing.
    const auto rise = [&](auto figure) {
      const auto now = static_cast<double>((after.*figure)());
      const auto then = static_cast<double>((before.*figure)());
      return now >= then ? now - then : now;
    };
    inserted += rise(&v1::TableStats::inserted);
    sampled += rise(&v1::TableStats::sampled);
    fresh += rise(&v1::TableStats::fresh_served);
    fallback += rise(&v1::TableStats::fallback_served);
    dropped += rise(&v1::TableStats::fresh_dropped);
    refused += rise(&v1::TableStats::writes_refused);
    const int64_t earlier = before.queue().finished();
    const int64_t latest = after.queue().finished();
    finished += static_cast<double>(latest >= earlier ? latest - earlier : latest);
    sampler_wait = std::max(sampler_wait, rise(&v1::TableStats::sampler_wait_seconds));
    writer_wait = std::max(writer_wait, rise(&v1::TableStats::writer_wait_seconds));
  }

  std::string Verdict(double seconds) const {
    if (refused > 0) return "ACTORS BLOCKED: out of memory or disk";
    if (std::max(sampler_wait, writer_wait) >= kNotableWait * seconds) {
      if (writer_wait >= sampler_wait)
        return "ACTORS BLOCKED " + Percent(writer_wait, seconds) + " of the time";
      return "LEARNER STARVING " + Percent(sampler_wait, seconds) + " of the time";
    }
    if (inserted == 0) return sampled == 0 ? "idle" : "nobody writes";
    return sampled == 0 ? "nobody samples" : "flowing";
  }

  // The figures of writers are the table's, and do not say which view holds them back.
  std::string ViewVerdict(double seconds) const {
    Flow learners = *this;
    learners.refused = learners.writer_wait = 0;
    return learners.Verdict(seconds);
  }

  double inserted = 0;
  double sampled = 0;
  double fresh = 0;
  double fallback = 0;
  double dropped = 0;
  double refused = 0;
  double finished = 0;
  double sampler_wait = 0;
  double writer_wait = 0;
};

// Calls `visit` with the name and the figures of each view, the default one first.
template <typename Visit>
void ForEachView(const v1::TableStats& table, const Visit& visit) {
  visit(std::string("default"), table);
  for (const v1::TableStats& view : table.views()) visit(view.name(), view);
}

// Whether rows for its views would say more than the table's own row.
bool HasViewRows(const v1::TableStats& table) {
  return !table.views().empty() || table.has_epoch();
}

std::string ShowEpoch(const v1::TableStats& view) {
  if (view.epoch() == 0) return "-";
  return absl::StrCat(view.epoch(), " (", Count(view.epoch_left()), " left)");
}

// Such as ", by view train", for a table whose writes wait for a queue.
std::string ShowBlockers(const v1::TableStats& table) {
  std::vector<std::string> names;
  ForEachView(table, [&](const std::string& name, const v1::TableStats& view) {
    if (view.queue().blocked_writers() > 0) names.push_back(ShowName(name));
  });
  if (names.empty()) return "";
  return absl::StrCat(names.size() == 1 ? ", by view " : ", by views ", absl::StrJoin(names, ", "));
}

Row QueueHeadings(const char* finished) {
  return {"TABLE",       "QUEUE",    "AWAITED", "QUEUED",  "LEASED", finished,
          "REDELIVERED", "GIVEN UP", "STALE",   "DROPPED", "STATE"};
}

// Mishaps are totals even among rates, where a rare one would pass unseen.
Row QueueRow(const std::string& table, const std::string& name, const v1::TableStats& view,
             double finished) {
  const v1::TableStats::Queue& queue = view.queue();
  const int64_t blocked = queue.blocked_writers();
  return {ShowName(table),
          ShowName(name),
          Count(queue.awaited()),
          Count(view.fresh_queued()),
          Count(queue.leased()),
          Count(finished),
          Count(queue.redelivered()),
          Count(queue.given_up()),
          Count(queue.stale_dropped()),
          Count(view.fresh_dropped()),
          blocked == 0
              ? "-"
              : absl::StrCat("BLOCKS ", Count(blocked), blocked == 1 ? " writer" : " writers")};
}

// Empty figures if there is none of that name.
template <typename List>
const v1::TableStats& FindStats(const List& list, const std::string& name) {
  const auto found = std::find_if(
      list.begin(), list.end(), [&](const v1::TableStats& stats) { return stats.name() == name; });
  return found != list.end() ? *found : v1::TableStats::default_instance();
}

// By table and view.
using Flows = std::map<std::string, std::map<std::string, Flow>>;

Flows MeasureFlows(const ShardInfos& before, const ShardInfos& after) {
  Flows flows;
  for (size_t shard = 0; shard < std::min(before.size(), after.size()); ++shard) {
    if (!before[shard].stats || !after[shard].stats) continue;
    for (const v1::TableStats& table : after[shard].stats->tables()) {
      const v1::TableStats& earlier = FindStats(before[shard].stats->tables(), table.name());
      flows[table.name()]["default"].Add(earlier, table);
      for (const v1::TableStats& view : table.views())
        flows[table.name()][view.name()].Add(FindStats(earlier.views(), view.name()), view);
    }
  }
  return flows;
}

// A table whose learners all use other views is not one that nobody samples.
std::string TableVerdict(const v1::TableStats& stats, Flow table,
                         const std::map<std::string, Flow>& views, double seconds) {
  if (const std::string blockers = ShowBlockers(stats); !blockers.empty() && table.refused == 0)
    return absl::StrCat("ACTORS BLOCKED ", Percent(table.writer_wait, seconds), " of the time",
                        blockers);
  for (const auto& [name, view] : views) {
    table.sampled = std::max(table.sampled, view.sampled);
    table.sampler_wait = std::max(table.sampler_wait, view.sampler_wait);
  }
  return table.Verdict(seconds);
}

std::string ShowShards(const ShardInfos& shards) {
  std::vector<Row> rows = {
      {"SHARD", "STREAMS", "RECORDS", "MEMORY", "OF LIMIT", "DISK LAG", "STATE"}};
  for (const auto& [address, draining, stats] : shards) {
    const std::string name = absl::StrCat(rows.size() - 1, " ", ShowName(address));
    if (!stats) {
      rows.push_back({name, "-", "-", "-", "-", "-", "AWAY"});
      continue;
    }
    v1::TableStats sum;
    for (const v1::TableStats& table : stats->tables()) client::AddStats(table, sum);
    rows.push_back({name, Count(sum.streams()), Count(sum.size()),
                    FormatBytes(stats->memory_used()),
                    Percent(stats->memory_used(), stats->memory_limit()),
                    stats->has_durability_lag_seconds()
                        ? absl::StrFormat("%.2f s", stats->durability_lag_seconds())
                        : "no disk",
                    draining ? "draining" : "up"});
  }
  return Align(rows);
}

std::string ShowAll(const std::vector<Row>& tables, const std::vector<Row>& views,
                    const std::vector<Row>& queues, const ShardInfos& shards) {
  return absl::StrCat(tables.size() > 1 ? Align(tables) : "There are no tables.\n", "\n",
                      views.size() > 1 ? Align(views, 2) + "\n" : "",
                      queues.size() > 1 ? Align(queues, 2) + "\n" : "", ShowShards(shards));
}

}  // namespace

std::vector<v1::TableStats> SumTables(const ShardInfos& shards) {
  std::map<std::string, v1::TableStats> sums;
  for (const client::ShardInfo& shard : shards) {
    if (!shard.stats) continue;
    for (const v1::TableStats& table : shard.stats->tables())
      client::AddStats(table, sums[table.name()]);
  }
  std::vector<v1::TableStats> tables;
  tables.reserve(sums.size());
  for (auto& [name, sum] : sums) tables.push_back(std::move(sum));
  return tables;
}

std::string ShowTotals(const ShardInfos& shards) {
  std::vector<Row> rows = {{"TABLE", "STREAMS", "RECORDS", "FILL", "BYTES", "WRITTEN", "SAMPLED",
                            "RATIO", "FRESH", "DROPPED", "WAITING"}};
  std::vector<Row> views = {
      {"TABLE", "VIEW", "SAMPLED", "RATIO", "FRESH", "QUEUED", "DROPPED", "EPOCH", "WAITING"}};
  std::vector<Row> queues = {QueueHeadings("FINISHED")};
  for (const v1::TableStats& table : SumTables(shards)) {
    ForEachView(table, [&](const std::string& name, const v1::TableStats& view) {
      if (view.has_queue())
        queues.push_back(
            QueueRow(table.name(), name, view, static_cast<double>(view.queue().finished())));
    });
    rows.push_back({ShowName(table.name()), Count(table.streams()), Count(table.size()),
                    Percent(table.size(), table.capacity()), FormatBytes(table.bytes()),
                    Count(table.inserted()), Count(table.sampled()),
                    Ratio(table.sampled(), table.inserted()),
                    Percent(table.fresh_served(), table.fresh_served() + table.fallback_served()),
                    Count(table.fresh_dropped()),
                    absl::StrCat(table.waiting_samplers(), " samplers, ", table.waiting_writers(),
                                 " writers")});
    if (!HasViewRows(table)) continue;
    ForEachView(table, [&](const std::string& name, const v1::TableStats& view) {
      views.push_back({ShowName(table.name()), ShowName(name), Count(view.sampled()),
                       Ratio(view.sampled(), view.inserted()),
                       Percent(view.fresh_served(), view.fresh_served() + view.fallback_served()),
                       Count(view.fresh_queued()), Count(view.fresh_dropped()), ShowEpoch(view),
                       absl::StrCat(view.waiting_samplers(), " samplers")});
    });
  }
  return ShowAll(rows, views, queues, shards);
}

std::string ShowRates(const ShardInfos& before, const ShardInfos& after, double seconds) {
  Flows flows = MeasureFlows(before, after);
  std::vector<Row> rows = {
      {"TABLE", "RECORDS", "FILL", "IN/S", "OUT/S", "RATIO", "FRESH", "DROPPED/S", "STATE"}};
  std::vector<Row> views = {
      {"TABLE", "VIEW", "OUT/S", "RATIO", "FRESH", "QUEUED", "DROPPED/S", "EPOCH", "STATE"}};
  std::vector<Row> queues = {QueueHeadings("FINISHED/S")};
  for (const v1::TableStats& table : SumTables(after)) {
    ForEachView(table, [&](const std::string& name, const v1::TableStats& view) {
      if (view.has_queue())
        queues.push_back(
            QueueRow(table.name(), name, view, flows[table.name()][name].finished / seconds));
    });
    const Flow& flow = flows[table.name()]["default"];
    rows.push_back({ShowName(table.name()), Count(table.size()),
                    Percent(table.size(), table.capacity()), Count(flow.inserted / seconds),
                    Count(flow.sampled / seconds), Ratio(flow.sampled, flow.inserted),
                    Percent(flow.fresh, flow.fresh + flow.fallback), Count(flow.dropped / seconds),
                    TableVerdict(table, flow, flows[table.name()], seconds)});
    if (!HasViewRows(table)) continue;
    ForEachView(table, [&](const std::string& name, const v1::TableStats& view) {
      const Flow& own = flows[table.name()][name];
      views.push_back({ShowName(table.name()), ShowName(name), Count(own.sampled / seconds),
                       Ratio(own.sampled, flow.inserted),
                       Percent(own.fresh, own.fresh + own.fallback), Count(view.fresh_queued()),
                       Count(own.dropped / seconds), ShowEpoch(view), own.ViewVerdict(seconds)});
    });
  }
  return ShowAll(rows, views, queues, after);
}

}  // namespace replayring
