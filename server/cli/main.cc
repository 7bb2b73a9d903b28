#include <spdlog/spdlog.h>

#include <exception>
#include <functional>
#include <iostream>
#include <map>

#include "server/cli/flags.h"
#include "server/cli/folder_commands.h"
#include "server/cli/logging.h"
#include "server/cli/table_commands.h"
#include "server/cli/table_settings.h"

namespace replayring {
namespace {

using client::Client;

// The commands, and the arguments that they fill.
class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "replayring " REPLAYRING_VERSION);
    app_.require_subcommand(0, 1)->allow_extras();
    AddServe();
    AddStats();
    AddTableCommands(
        *app_.add_subcommand("table", "Create, inspect, alter, clear or drop tables."));
    AddViewCommands(*app_.add_subcommand(
        "view",
        "Create, list, alter or drop a table's views, which are more ways to sample its records."));
    AddShardCommands();
    AddFolderCommands();
  }

  int Run(int argc, char** argv) {
    absl::Status status;
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      status = absl::InvalidArgumentError(error.what());
    }
    status.Update(CheckLeftovers(app_));
    for (const CLI::App* server : {serve_command_, gateway_command_}) {
      if (status.ok() && server->parsed()) status = CheckVariables(*server);
    }
    if (status.ok() && serve_command_->parsed()) status = ApplyConfig(*serve_command_, serve_);
    const bool logs_json = serve_.log_format == "json" || gateway_.log_format == "json";
    SetUpLogging(logs_json);
    for (const auto& [command, action] : actions_) {
      if (status.ok() && command->parsed()) status = action();
    }
    if (status.ok()) return 0;
    if (logs_json) {
      spdlog::error("{}", std::string(status.message()));
    } else {
      std::cerr << "replayring: " << status.message() << '\n';
    }
    return 1;
  }

 private:
  CLI::App& Add(CLI::App& parent, const char* name, const char* help,
                std::function<absl::Status()> action) {
    CLI::App& command = *parent.add_subcommand(name, help);
    actions_[&command] = std::move(action);
    return command;
  }

  // `define` adds the command's own arguments, which come first in its help.
  void AddRemote(CLI::App& parent, const char* name, const char* help,
                 const std::function<void(CLI::App&)>& define,
                 const std::function<absl::Status(const Client&)>& action) {
    CLI::App& command = Add(parent, name, help, [this, action]() -> absl::Status {
      RR_ASSIGN_OR_RETURN(const Client client, Connect(remote_));
      return action(client);
    });
    if (define) define(command);
    DefineRemote(command, remote_);
  }

  void AddServe() {
    serve_command_ = &Add(app_, "serve", "Run the daemon.", [this] { return RunDaemon(serve_); });
    DefineServe(*serve_command_, serve_);
    gateway_command_ = &Add(app_, "gateway", "Serve all shards at one address, as one daemon.",
                            [this] { return RunGateway(gateway_); });
    DefineGateway(*gateway_command_, gateway_);
  }

  void AddStats() {
    const auto define = [this](CLI::App& command) {
      command.add_flag(
          "--watch", watch_,
          "Show rates until Ctrl-C, and whether learners starve or actors are blocked.");
      DefineDuration(command, "--interval", interval_, "1s", "Between the reports of --watch.");
      command.add_flag("--json", json_, "All figures, as one line of JSON.");
      command.footer(
          "FILL is of what the streams can hold. RATIO is the records sampled for each one "
          "written.\n"
          "FRESH is the share of slices that were new windows, and DROPPED counts windows "
          "overwritten unseen.\n"
          "A table's figures of sampling are those of its view \"default\".");
    };
    AddRemote(app_, "stats", "Show the figures of all tables, views and shards.", define,
              [this](const Client& client) {
                return PrintStats(client, json_, watch_ ? std::optional(interval_) : std::nullopt);
              });
  }

  void AddTableCommands(CLI::App& table) {
    const auto named = [this](CLI::App& command) {
      command.add_option("NAME", name_, "The table.")->required();
    };
    AddRemote(
        table, "create", "Create a table, unless it exists with the same options.",
        [&](CLI::App& command) {
          named(command);
          DefineOptions(command, SettingScope::kNewTable, options_);
        },
        [this](const Client& client) { return CreateTable(client, name_, options_); });
    AddRemote(
        table, "alter", "Change a table's options while its writers and learners go on.",
        [&](CLI::App& command) {
          named(command);
          DefineChanges(command, SettingScope::kLiveTable, options_, resets_);
          command.add_flag("--evict", evict_, "Allow a change that removes records for good.");
        },
        [this](const Client& client) {
          return AlterTable(client, name_, options_, resets_, evict_);
        });
    AddRemote(
        table, "add-keys",
        "Add keys, with values for the records held and for writes that lack them.",
        [&](CLI::App& command) {
          named(command);
          command
              .add_option("KEYS", keys_,
                          "Such as 'logp: float32 = 0' 'next: {cost: float32 = nan}'.")
              ->required();
          DefineOption(command, {"ragged", "KEYS", "Those of them that are ragged."}, options_);
          DefineOption(command, {"json", "KEYS", "Those that are one JSON document."}, options_);
        },
        [this](const Client& client) { return AddKeys(client, name_, keys_, options_); });
    AddRemote(
        table, "episodes", "List the episodes that a table holds.",
        [&](CLI::App& command) {
          named(command);
          command
              .add_option("--total", total_, "Sum this key over each, such as '[next, reward]'.")
              ->type_name("KEY");
          command.add_option("--view", view_, "Go by this view's boundary keys.")
              ->type_name("NAME");
          command.add_flag("--json", json_, "One line of JSON for each.");
        },
        [this](const Client& client) { return ListEpisodes(client, name_, view_, total_, json_); });
    AddRemote(table, "list", "List the tables.", nullptr, ListTables);
    AddRemote(
        table, "describe",
        "Show a table's options, keys and views, as a configuration file has them.",
        [&](CLI::App& command) {
          named(command);
          command.add_flag("--streams", with_streams_, "Also list its streams.");
        },
        [this](const Client& client) { return DescribeTable(client, name_, with_streams_); });
    AddRemote(table, "clear", "Remove a table's records for good. Its writers go on.", named,
              [this](const Client& client) { return ClearTable(client, name_); });
    AddRemote(
        table, "drop", "Remove a table and its records for good.",
        [&](CLI::App& command) {
          named(command);
          command.add_option("--stream", stream_, "Remove only this stream.")->type_name("NAME");
        },
        [this](const Client& client) { return DropTable(client, name_, stream_); });
  }

  void AddViewCommands(CLI::App& view) {
    const auto of_table = [this](CLI::App& command) {
      command.add_option("TABLE", name_, "The table.")->required();
    };
    const auto named = [&](CLI::App& command) {
      of_table(command);
      command.add_option("NAME", view_, "The view.")->required();
    };
    AddRemote(
        view, "create", "Create a view, unless it exists with the same options.",
        [&](CLI::App& command) {
          named(command);
          DefineOptions(command, SettingScope::kView, options_);
        },
        [this](const Client& client) { return CreateView(client, name_, view_, options_); });
    AddRemote(view, "list", "List a table's views.", of_table,
              [this](const Client& client) { return ListViews(client, name_); });
    AddRemote(
        view, "alter", "Change a view's options while its learners go on.",
        [&](CLI::App& command) {
          named(command);
          DefineChanges(command, SettingScope::kView, options_, resets_);
        },
        [this](const Client& client) {
          return AlterView(client, name_, view_, options_, resets_);
        });
    AddRemote(view, "drop", "Remove a view, with its queue and priorities. The records stay.",
              named, [this](const Client& client) { return DropView(client, name_, view_); });
  }

  void AddShardCommands() {
    AddRemote(app_, "checkpoint", "Have all shards save all of their state now.", nullptr,
              TakeCheckpoint);
    AddRemote(
        app_, "drain", "Have a shard take no new streams. Those that it has stay.",
        [this](CLI::App& command) {
          command.add_option("SHARD", shard_, "Its index.")
              ->required()
              ->check(CLI::Range(0, 1023).description(""));
          command.add_flag("--undo", undo_, "Have it take new streams again.");
        },
        [this](const Client& client) { return DrainShard(client, shard_, !undo_); });
  }

  void AddFolderCommands() {
    CLI::App& verify = Add(app_, "verify", "Check every file of a data folder that is not in use.",
                           [this] { return VerifyFolder(folder_); });
    verify.add_option("DIR", folder_, "The data folder.")->required();
    CLI::App& salvage =
        Add(app_, "salvage", "Copy what is intact in a damaged data folder to a new one.",
            [this] { return SalvageFolder(folder_, new_folder_, serve_.memory_limit); });
    salvage.add_option("DIR", folder_, "The damaged folder, which is not changed.")->required();
    salvage.add_option("NEW_DIR", new_folder_, "An empty or new folder.")->required();
    DefineMemoryLimit(salvage, serve_.memory_limit);
  }

  CLI::App app_{"A replay-buffer daemon for distributed reinforcement learning.", "replayring"};
  std::map<const CLI::App*, std::function<absl::Status()>> actions_;
  CLI::App* serve_command_ = nullptr;
  CLI::App* gateway_command_ = nullptr;
  ServeOptions serve_;
  GatewayOptions gateway_;
  RemoteOptions remote_;
  std::string name_;
  std::optional<std::string> stream_;
  std::string view_ = "default";
  std::optional<std::string> total_;
  OptionFlags options_;
  std::vector<std::string> resets_;
  std::vector<std::string> keys_;
  std::string folder_;
  std::string new_folder_;
  absl::Duration interval_;
  size_t shard_ = 0;
  bool watch_ = false;
  bool json_ = false;
  bool with_streams_ = false;
  bool evict_ = false;
  bool undo_ = false;
};

}  // namespace
}  // namespace replayring

int main(int argc, char** argv) {
  try {
    return replayring::CommandLine().Run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "replayring: " << error.what() << '\n';
    return 1;
  }
}
