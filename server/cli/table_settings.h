#pragma once

// A table's options and schema as YAML, which both the configuration and the command line use.

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "replayring/v1/service.pb.h"
#include "server/cli/yaml.h"

namespace replayring {

struct TableSetting {
  const char* name;
  // Such as "N", for --help.
  const char* kind;
  const char* help;
};
std::span<const TableSetting> TableSettings();

// It refuses all that a daemon would.
absl::StatusOr<v1::CreateTableRequest> ReadTable(const YamlEntry& table);
// What ReadTable would take to make the same table.
std::string WriteTable(const v1::TableInfo& info);

}  // namespace replayring
