#pragma once

// The commands about tables and their views. They report to standard output.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/client.h"

namespace replayring {

// The text of each option that was given as a flag, by the option's name.
using OptionFlags = std::map<std::string, std::string>;

absl::Status CreateTable(const client::Client& client, const std::string& name,
                         const OptionFlags& options);
absl::Status ListTables(const client::Client& client);
absl::Status DescribeTable(const client::Client& client, const std::string& name,
                           bool with_streams);
absl::Status ClearTable(const client::Client& client, const std::string& name);
absl::Status DropTable(const client::Client& client, const std::string& name,
                       const std::optional<std::string>& stream);

// `resets` names the options that go back to their defaults.
absl::Status AlterTable(const client::Client& client, const std::string& name,
                        const OptionFlags& options, const std::vector<std::string>& resets,
                        bool evict);
// Each of `keys` is YAML, as under `defaults` in a configuration file.
absl::Status AddKeys(const client::Client& client, const std::string& name,
                     const std::vector<std::string>& keys, const OptionFlags& kinds);
// `total` is a key to sum over each episode.
absl::Status ListEpisodes(const client::Client& client, const std::string& name,
                          const std::string& view, const std::optional<std::string>& total,
                          bool as_json);

absl::Status CreateView(const client::Client& client, const std::string& table,
                        const std::string& name, const OptionFlags& options);
absl::Status AlterView(const client::Client& client, const std::string& table,
                       const std::string& name, const OptionFlags& options,
                       const std::vector<std::string>& resets);
absl::Status ListViews(const client::Client& client, const std::string& table);
absl::Status DropView(const client::Client& client, const std::string& table,
                      const std::string& name);

}  // namespace replayring
