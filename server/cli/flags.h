#pragma once

// The flags that commands share, and those of `serve` and `gateway`.

#include <CLI/CLI.hpp>
#include <optional>
#include <string>
#include <vector>

#include "server/cli/gateway_command.h"
#include "server/cli/remote_commands.h"
#include "server/cli/serve.h"
#include "server/cli/table_commands.h"
#include "server/cli/table_settings.h"

namespace replayring {

void DefineMemoryLimit(CLI::App& command, std::optional<int64_t>& limit);
void DefineDuration(CLI::App& command, const std::string& flag, absl::Duration& duration,
                    const std::string& preset, const std::string& help);
// A flag for each option of a table or a view.
void DefineOptions(CLI::App& command, SettingScope scope, OptionFlags& options);
// The flag of one such option.
void DefineOption(CLI::App& command, const TableSetting& setting, OptionFlags& options);
// The flags of `alter`: those of DefineOptions, and --reset.
void DefineChanges(CLI::App& command, SettingScope scope, OptionFlags& options,
                   std::vector<std::string>& resets);
void DefineRemote(CLI::App& command, RemoteOptions& options);
void DefineServe(CLI::App& command, ServeOptions& options);
void DefineGateway(CLI::App& command, GatewayOptions& options);

// Gives the flags that are not set their values from --config, and reads its tables.
absl::Status ApplyConfig(CLI::App& serve, ServeOptions& options);
// Others, such as Kubernetes, also set variables with our prefix. So only near misses are errors.
absl::Status CheckVariables(const CLI::App& command);
// An error for an argument that no command took, with the nearest flag or command.
absl::Status CheckLeftovers(const CLI::App& command);

}  // namespace replayring
