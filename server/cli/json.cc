#include "server/cli/json.h"

#include <nlohmann/json.hpp>

namespace replayring {
namespace {

using Json = nlohmann::ordered_json;
using google::protobuf::FieldDescriptor;

// With `ascii`, even the control characters beyond ASCII are escaped.
std::string Dump(const Json& json, bool ascii) {
  return json.dump(-1, ' ', ascii, Json::error_handler_t::replace);
}

// Protobuf's own JSON would turn each count into a string.
void AddNumbers(const google::protobuf::Message& figures, Json& json) {
  const google::protobuf::Reflection& access = *figures.GetReflection();
  for (int i = 0; i < figures.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = figures.GetDescriptor()->field(i);
    const std::string name(field->name());
    if (field->type() == FieldDescriptor::TYPE_INT64) json[name] = access.GetInt64(figures, field);
    if (field->type() == FieldDescriptor::TYPE_DOUBLE)
      json[name] = access.GetDouble(figures, field);
  }
}

template <typename Tables>
Json ToJson(const Tables& tables, bool are_views = false) {
  Json list = Json::array();
  for (const v1::TableStats& stats : tables) {
    Json& table = list.emplace_back(Json{{"name", stats.name()}});
    AddNumbers(stats, table);
    AddNumbers(stats.queue(), table);
    table["epoch"] = stats.has_epoch() ? Json(stats.epoch()) : Json();
    if (!are_views) table["views"] = ToJson(stats.views(), /*are_views=*/true);
  }
  return list;
}

}  // namespace

std::string JsonString(absl::string_view text) {
  // Plain JSON leaves DEL and the C1 controls as they are, and ASCII-only JSON splits emoji into
  // halves that YAML refuses.
  std::string safe;
  const std::string plain = Dump(std::string(text), /*ascii=*/false);
  for (size_t i = 0; i < plain.size(); ++i) {
    const bool is_c1 = plain[i] == '\xC2' && static_cast<unsigned char>(plain[i + 1]) < 0xA0;
    if (is_c1 || plain[i] == '\x7F') {
      absl::StrAppend(&safe, "\\u00",
                      absl::Hex(static_cast<unsigned char>(plain[is_c1 ? ++i : i])));
    } else {
      safe += plain[i];
    }
  }
  return safe;
}

std::string JsonStats(const std::vector<v1::TableStats>& tables,
                      const std::vector<client::ShardInfo>& shards) {
  Json all = {{"tables", ToJson(tables)}, {"shards", Json::array()}};
  for (const auto& [address, draining, stats] : shards) {
    Json& shard = all["shards"].emplace_back(
        Json{{"address", address}, {"up", stats.has_value()}, {"draining", draining}});
    if (!stats) continue;
    shard["memory_used"] = stats->memory_used();
    shard["memory_limit"] = stats->memory_limit();
    if (stats->has_durability_lag_seconds())
      shard["durability_lag_seconds"] = stats->durability_lag_seconds();
    shard["tables"] = ToJson(stats->tables());
  }
  return Dump(all, /*ascii=*/true);
}

std::string JsonEpisode(const client::Episode& episode) {
  Json json = {{"stream", episode.stream},
               {"start", episode.start},
               {"length", episode.length},
               {"finished", episode.finished},
               {"partial", episode.partial}};
  if (episode.total) json["total"] = *episode.total;
  return Dump(json, /*ascii=*/true);
}

}  // namespace replayring
