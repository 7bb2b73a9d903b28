#include "server/cli/stats_view.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "common/base/units.h"
#include "server/cli/json.h"

namespace replayring {
namespace {

using Row = std::vector<std::string>;

// A side that waits for less of the time than this is not worth a word.
constexpr double kNotableWait = 0.1;

size_t Width(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

// The first and the last column are text, and the others numbers.
std::string Align(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      const std::string padding(widths[i] - Width(row[i]), ' ');
      absl::StrAppend(&text, i == 0 ? row[i] + padding : padding + row[i], "  ");
    }
    absl::StrAppend(&text, row.back(), "\n");
  }
  return text;
}

std::string Count(double number) {
  std::string digits = absl::StrCat(std::llround(number));
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string Percent(double part, double whole) {
  return whole > 0 ? absl::StrFormat("%.0f%%", 100 * std::min(part / whole, 1.0)) : "-";
}

std::string Ratio(double sampled, double inserted) {
  return inserted > 0 ? absl::StrFormat("%.2f", sampled / inserted) : "-";
}

// A table's figures over some time.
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

  double inserted = 0;
  double sampled = 0;
  double fresh = 0;
  double fallback = 0;
  double dropped = 0;
  double refused = 0;
  double sampler_wait = 0;
  double writer_wait = 0;
};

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

std::string ShowAll(const std::vector<Row>& tables, const ShardInfos& shards) {
  return absl::StrCat(tables.size() > 1 ? Align(tables) : "There are no tables.\n", "\n",
                      ShowShards(shards));
}

}  // namespace

std::string ShowName(const std::string& name) {
  const std::string quoted = JsonString(name);
  return quoted.size() == name.size() + 2 && name.find(' ') == std::string::npos ? name : quoted;
}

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
  for (const v1::TableStats& table : SumTables(shards)) {
    rows.push_back({ShowName(table.name()), Count(table.streams()), Count(table.size()),
                    Percent(table.size(), table.capacity()), FormatBytes(table.bytes()),
                    Count(table.inserted()), Count(table.sampled()),
                    Ratio(table.sampled(), table.inserted()),
                    Percent(table.fresh_served(), table.fresh_served() + table.fallback_served()),
                    Count(table.fresh_dropped()),
                    absl::StrCat(table.waiting_samplers(), " samplers, ", table.waiting_writers(),
                                 " writers")});
  }
  return ShowAll(rows, shards);
}

std::string ShowRates(const ShardInfos& before, const ShardInfos& after, double seconds) {
  std::map<std::string, Flow> flows;
  for (size_t shard = 0; shard < std::min(before.size(), after.size()); ++shard) {
    if (!before[shard].stats || !after[shard].stats) continue;
    const auto& earlier = before[shard].stats->tables();
    for (const v1::TableStats& table : after[shard].stats->tables()) {
      const auto found =
          std::find_if(earlier.begin(), earlier.end(),
                       [&](const v1::TableStats& old) { return old.name() == table.name(); });
      flows[table.name()].Add(found != earlier.end() ? *found : v1::TableStats(), table);
    }
  }
  std::vector<Row> rows = {
      {"TABLE", "RECORDS", "FILL", "IN/S", "OUT/S", "RATIO", "FRESH", "DROPPED/S", "STATE"}};
  for (const v1::TableStats& table : SumTables(after)) {
    const Flow& flow = flows[table.name()];
    rows.push_back({ShowName(table.name()), Count(table.size()),
                    Percent(table.size(), table.capacity()), Count(flow.inserted / seconds),
                    Count(flow.sampled / seconds), Ratio(flow.sampled, flow.inserted),
                    Percent(flow.fresh, flow.fresh + flow.fallback), Count(flow.dropped / seconds),
                    flow.Verdict(seconds)});
  }
  return ShowAll(rows, after);
}

}  // namespace replayring
