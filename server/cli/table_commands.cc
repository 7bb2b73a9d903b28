#include "server/cli/table_commands.h"

#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "server/cli/columns.h"
#include "server/cli/json.h"
#include "server/cli/option_values.h"
#include "server/cli/record_keys.h"
#include "server/cli/remote_commands.h"
#include "server/cli/table_settings.h"
#include "server/cli/text_file.h"

namespace replayring {
namespace {

// Indexing a large table anew can take longer than --timeout.
constexpr absl::Duration kChangeTime = absl::Minutes(10);

// Only a list or a mapping is read as YAML, so that any other text is a key's name as it stands.
absl::StatusOr<YAML::Node> ToYaml(const std::string& text) {
  if (text == "null") return YAML::Node(YAML::NodeType::Null);
  if (!absl::StartsWith(text, "[") && !absl::StartsWith(text, "{")) return YAML::Node(text);
  RR_ASSIGN_OR_RETURN(const std::string decoded, DecodeText(text));
  return ParseYaml(decoded);
}

absl::StatusOr<YAML::Node> ToYaml(const OptionFlags& flags) {
  YAML::Node options(YAML::NodeType::Map);
  for (const auto& [name, text] : flags) {
    const absl::StatusOr<YAML::Node> value = ToYaml(text);
    RR_RETURN_IF_ERROR(WithContext(value.status(), name));
    options[name] = *value;
  }
  return options;
}

absl::Status Alter(const client::Client& client, client::View& view, SettingScope scope,
                   const OptionFlags& flags, const std::vector<std::string>& resets, bool evict) {
  RR_ASSIGN_OR_RETURN(const YAML::Node node, ToYaml(flags));
  RR_ASSIGN_OR_RETURN(const v1::AlterRequest request,
                      ReadChanges(node, resets, scope, view.options()));
  RR_RETURN_IF_ERROR(CheckShardsAreUp(client));
  const absl::Status status =
      view.Alter(request.options(), {request.changed().begin(), request.changed().end()},
                 {evict, kChangeTime});
  // The daemon words its advice for Python.
  return {status.code(), absl::StrReplaceAll(status.message(), {{"evict=True", "--evict"}})};
}

absl::Status ReadNewKeys(const std::string& argument, v1::TableOptions& options) {
  RR_ASSIGN_OR_RETURN(const std::string text, DecodeText(argument));
  RR_ASSIGN_OR_RETURN(const YAML::Node node, ParseYaml(text));
  if (!node.IsMap() || node.size() == 0)
    return absl::InvalidArgumentError("expected KEY: TYPE = VALUE, such as 'logp: float32 = 0'");
  return ReadDefaults(node, options);
}

std::string ShowEpisodes(const std::vector<client::Episode>& episodes) {
  if (episodes.empty()) return "There are no episodes.\n";
  std::vector<Row> rows = {{"STREAM", "START", "LENGTH", "STATE"}};
  if (episodes[0].total) rows[0].insert(rows[0].end() - 1, "TOTAL");
  for (const client::Episode& episode : episodes) {
    Row& row = rows.emplace_back(
        Row{ShowName(episode.stream), absl::StrCat(episode.start), Count(episode.length)});
    if (episode.total) row.push_back(absl::StrCat(*episode.total));
    row.push_back(absl::StrCat(episode.finished ? "finished" : "unfinished",
                               episode.partial ? ", partial" : ""));
  }
  return Align(rows);
}

}  // namespace

absl::Status CreateTable(const client::Client& client, const std::string& name,
                         const OptionFlags& options) {
  RR_ASSIGN_OR_RETURN(const YAML::Node node, ToYaml(options));
  RR_ASSIGN_OR_RETURN(v1::CreateTableRequest request, ReadTable({name, YAML::Node(name), node}));
  // A daemon takes views in this request only from another shard's copy of the table.
  google::protobuf::RepeatedPtrField<v1::ViewInfo> views;
  views.Swap(request.mutable_views());
  RR_ASSIGN_OR_RETURN(client::Table table, client.CreateTable(request));
  for (const v1::ViewInfo& view : views)
    RR_RETURN_IF_ERROR(table.CreateView(view.name(), view.options(), kChangeTime).status());
  if (!views.empty()) RR_RETURN_IF_ERROR(table.Refresh());
  std::cout << WriteTable(table.info());
  return absl::OkStatus();
}

absl::Status ListTables(const client::Client& client) {
  RR_ASSIGN_OR_RETURN(const std::vector<std::string> names, client.ListTables());
  for (const std::string& name : names) std::cout << ShowName(name) << '\n';
  return absl::OkStatus();
}

absl::Status DescribeTable(const client::Client& client, const std::string& name,
                           bool with_streams) {
  RR_ASSIGN_OR_RETURN(const client::Table table, client.GetTable(name));
  RR_ASSIGN_OR_RETURN(const auto streams,
                      with_streams ? table.Streams() : std::vector<v1::StreamInfo>());
  std::cout << WriteTable(table.info());
  for (const v1::StreamInfo& stream : streams) {
    std::cout << "# stream " << JsonString(stream.name()) << " on shard "
              << (stream.id() >> kShardShift) << " holds " << stream.end() - stream.oldest()
              << " records from position " << stream.oldest() << '\n';
  }
  return absl::OkStatus();
}

absl::Status ClearTable(const client::Client& client, const std::string& name) {
  RR_ASSIGN_OR_RETURN(const client::Table table, client.GetTable(name));
  RR_RETURN_IF_ERROR(table.Clear());
  std::cout << "cleared table " << JsonString(name) << '\n';
  return absl::OkStatus();
}

absl::Status DropTable(const client::Client& client, const std::string& name,
                       const std::optional<std::string>& stream) {
  if (stream) {
    RR_ASSIGN_OR_RETURN(const client::Table table, client.GetTable(name));
    RR_RETURN_IF_ERROR(table.DropStream(*stream));
  } else {
    RR_RETURN_IF_ERROR(client.DropTable(name));
  }
  std::cout << "dropped " << (stream ? "stream " + JsonString(*stream) + " of " : "") << "table "
            << JsonString(name) << '\n';
  return absl::OkStatus();
}

absl::Status AlterTable(const client::Client& client, const std::string& name,
                        const OptionFlags& options, const std::vector<std::string>& resets,
                        bool evict) {
  RR_ASSIGN_OR_RETURN(client::Table table, client.GetTable(name));
  RR_RETURN_IF_ERROR(Alter(client, table, SettingScope::kLiveTable, options, resets, evict));
  std::cout << WriteTable(table.info());
  return absl::OkStatus();
}

absl::Status AddKeys(const client::Client& client, const std::string& name,
                     const std::vector<std::string>& keys, const OptionFlags& kinds) {
  v1::TableOptions options;
  std::vector<std::string> changed = {"defaults"};
  for (const auto& [kind, text] : kinds) {
    const absl::StatusOr<YAML::Node> list = ToYaml(text);
    RR_RETURN_IF_ERROR(
        WithContext(list.ok() ? SetOption(kind, *list, options) : list.status(), kind));
    changed.push_back(kind);
  }
  for (const std::string& text : keys)
    RR_RETURN_IF_ERROR(WithContext(ReadNewKeys(text, options), Quote(text)));
  RR_ASSIGN_OR_RETURN(client::Table table, client.GetTable(name));
  RR_RETURN_IF_ERROR(CheckShardsAreUp(client));
  RR_RETURN_IF_ERROR(table.Alter(options, changed, {.timeout = kChangeTime}));
  std::cout << WriteTable(table.info());
  return absl::OkStatus();
}

absl::Status ListEpisodes(const client::Client& client, const std::string& name,
                          const std::string& view, const std::optional<std::string>& total,
                          bool as_json) {
  v1::Key key;
  if (total) {
    const absl::StatusOr<YAML::Node> node = ToYaml(*total);
    const absl::StatusOr<v1::Key> read = node.ok() ? ReadKey(*node) : node.status();
    RR_RETURN_IF_ERROR(WithContext(read.status(), "--total"));
    key = *read;
  }
  RR_ASSIGN_OR_RETURN(const client::Table table, client.GetTable(name));
  RR_ASSIGN_OR_RETURN(const client::View found, table.GetView(view));
  RR_ASSIGN_OR_RETURN(const auto episodes, found.ListEpisodes(DecodeKey(key)));
  if (as_json) {
    for (const client::Episode& episode : episodes) std::cout << JsonEpisode(episode) << '\n';
  } else {
    std::cout << ShowEpisodes(episodes);
  }
  return absl::OkStatus();
}

absl::Status CreateView(const client::Client& client, const std::string& table,
                        const std::string& name, const OptionFlags& options) {
  RR_ASSIGN_OR_RETURN(const YAML::Node node, ToYaml(options));
  RR_ASSIGN_OR_RETURN(const v1::TableOptions wanted, ReadViewOptions(node));
  RR_ASSIGN_OR_RETURN(const client::Table found, client.GetTable(table));
  RR_RETURN_IF_ERROR(CheckShardsAreUp(client));
  RR_ASSIGN_OR_RETURN(const client::View view, found.CreateView(name, wanted, kChangeTime));
  std::cout << WriteView(name, view.options());
  return absl::OkStatus();
}

absl::Status AlterView(const client::Client& client, const std::string& table,
                       const std::string& name, const OptionFlags& options,
                       const std::vector<std::string>& resets) {
  RR_ASSIGN_OR_RETURN(const client::Table found, client.GetTable(table));
  RR_ASSIGN_OR_RETURN(client::View view, found.GetView(name));
  RR_RETURN_IF_ERROR(Alter(client, view, SettingScope::kView, options, resets, /*evict=*/false));
  std::cout << WriteView(name, view.options());
  return absl::OkStatus();
}

absl::Status ListViews(const client::Client& client, const std::string& table) {
  RR_ASSIGN_OR_RETURN(const client::Table found, client.GetTable(table));
  RR_ASSIGN_OR_RETURN(const std::vector<std::string> names, found.ListViews());
  for (const std::string& name : names) std::cout << ShowName(name) << '\n';
  return absl::OkStatus();
}

absl::Status DropView(const client::Client& client, const std::string& table,
                      const std::string& name) {
  RR_ASSIGN_OR_RETURN(const client::Table found, client.GetTable(table));
  RR_RETURN_IF_ERROR(found.DropView(name));
  std::cout << "dropped view " << JsonString(name) << " of table " << JsonString(table) << '\n';
  return absl::OkStatus();
}

}  // namespace replayring
