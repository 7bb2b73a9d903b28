#pragma once

// A table's options, views and schema as YAML, which the configuration and the command line share.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/v1/service.pb.h"
#include "server/cli/yaml.h"

namespace replayring {

// Which settings apply. Each scope also has those of the ones before it.
enum class SettingScope : uint8_t { kView, kLiveTable, kNewTable };

struct TableSetting {
  const char* name;
  // Such as "N", for --help.
  const char* kind;
  const char* help;
  SettingScope scope = SettingScope::kView;
};
std::vector<TableSetting> TableSettings(SettingScope scope = SettingScope::kNewTable);

// It refuses all that a daemon would.
absl::StatusOr<v1::CreateTableRequest> ReadTable(const YamlEntry& table);
// Whether the options suit each other and the table is left to the caller.
absl::StatusOr<v1::TableOptions> ReadViewOptions(const YAML::Node& node);
// The `options` and `changed` of an alteration of `present`. `resets` names the options that go
// back to their defaults.
absl::StatusOr<v1::AlterRequest> ReadChanges(const YAML::Node& node,
                                             const std::vector<std::string>& resets,
                                             SettingScope scope, const v1::TableOptions& present);

// What ReadTable would take to make the same table.
std::string WriteTable(const v1::TableInfo& info);
// An entry of `views`.
std::string WriteView(const std::string& name, const v1::TableOptions& options, size_t indent = 0);

}  // namespace replayring
