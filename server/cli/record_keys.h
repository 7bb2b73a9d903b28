#pragma once

// The settings that give something for each key of a record, as nested YAML mappings.

#include <string>

#include "replayring/v1/service.pb.h"
#include "server/cli/yaml.h"

namespace replayring {

absl::Status ReadSchema(const YAML::Node& node, v1::CreateTableRequest& request);
absl::Status ReadCompression(const YAML::Node& node, v1::TableOptions& options);
absl::Status ReadDefaults(const YAML::Node& node, v1::TableOptions& options);
absl::Status ReadNextOf(const YamlEntry& setting, v1::TableOptions& options);
absl::Status ReadFrameStack(const YamlEntry& setting, v1::TableOptions& options);

// Each is a whole setting, indented to stand under a table's name, or empty if it has no keys.
std::string WriteSchema(const v1::Layout& schema);
std::string WriteCompression(const v1::TableOptions& options);
std::string WriteDefaults(const v1::TableOptions& options);
std::string WriteNextOf(const v1::TableOptions& options);
std::string WriteFrameStack(const v1::TableOptions& options);

}  // namespace replayring
