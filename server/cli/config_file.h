#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/v1/service.pb.h"

namespace replayring {

struct Config {
  struct Setting {
    // As a flag has it, without the leading dashes.
    std::string name;
    std::vector<std::string> values;
    int line;
  };

  std::vector<Setting> settings;
  std::vector<v1::CreateTableRequest> tables;
};

// YAML with any of `flags`, and `tables`. An error names its line.
absl::StatusOr<Config> ParseConfig(const std::string& text, const std::vector<std::string>& flags);

}  // namespace replayring
