#include "server/cli/config_file.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "common/base/limits.h"
#include "server/cli/table_settings.h"
#include "server/cli/text_file.h"

namespace replayring {
namespace {

absl::Status AddTables(const YAML::Node& node, Config& config) {
  RR_ASSIGN_OR_RETURN(const std::vector<YamlEntry> tables, EntriesOf(node, "tables"));
  if (tables.size() > kMaxTables)
    return AtLine(node, Error(Reason::kTooMany, "the limit is ", kMaxTables, " tables"));
  for (const YamlEntry& table : tables) {
    RR_ASSIGN_OR_RETURN(config.tables.emplace_back(), ReadTable(table));
  }
  return absl::OkStatus();
}

absl::Status AddSetting(const YamlEntry& entry, const std::vector<std::string>& flags,
                        Config& config) {
  const std::string name = absl::StrReplaceAll(entry.name, {{"_", "-"}});
  if (std::ranges::count(flags, name) == 0) {
    std::vector<std::string> known = {"tables"};
    for (const std::string& flag : flags) known.push_back(absl::StrReplaceAll(flag, {{"-", "_"}}));
    const bool is_of_table =
        std::ranges::count(TableSettings(), entry.name, &TableSetting::name) > 0;
    return absl::InvalidArgumentError(absl::StrCat("there is no setting ", Quote(entry.name),
                                                   is_of_table
                                                       ? "; indent it under a table's name"
                                                       : SuggestName(entry.name, known, SIZE_MAX)));
  }
  if (std::ranges::count(config.settings, name, &Config::Setting::name) > 0) {
    return absl::InvalidArgumentError(Quote(entry.name) + " is given twice");
  }
  const absl::StatusOr<std::vector<std::string>> values = ScalarsOf(entry.value);
  RR_RETURN_IF_ERROR(WithContext(values.status(), entry.name));
  if (values->empty()) return absl::InvalidArgumentError(entry.name + ": it needs a value");
  config.settings.push_back({name, *values, entry.key.Mark().line + 1});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Config> ParseConfig(const std::string& text, const std::vector<std::string>& flags) {
  RR_ASSIGN_OR_RETURN(const YAML::Node root, ParseYaml(text));
  RR_ASSIGN_OR_RETURN(const std::vector<YamlEntry> entries, EntriesOf(root, "settings"));
  Config config;
  for (const YamlEntry& entry : entries) {
    RR_RETURN_IF_ERROR(entry.name == "tables"
                           ? AddTables(entry.value, config)
                           : AtLine(entry.key, AddSetting(entry, flags, config)));
  }
  return config;
}

}  // namespace replayring
