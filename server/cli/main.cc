#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>

#include "client/cpp/client.h"
#include "server/cli/folder_commands.h"
#include "server/cli/serve.h"
#include "server/table/units.h"

namespace replayring {
namespace {

// Turns a size with a unit into plain digits.
std::string ExpandSize(std::string& text) {
  const absl::StatusOr<int64_t> size = ParseSize(text);
  if (!size.ok()) return std::string(size.status().message());
  text = std::to_string(*size);
  return *size > 0 ? "" : "it must be more than 0";
}

void DefineMemoryLimit(CLI::App& command, std::optional<int64_t>& limit) {
  command
      .add_option("--memory-limit", limit,
                  "Such as 8GiB. Default: 80% of the cgroup's or the host's memory.")
      ->type_name("SIZE")
      ->transform(CLI::Validator(ExpandSize, ""))
      ->envname("REPLAYRING_MEMORY_LIMIT");
}

CLI::Option* DefineDuration(CLI::App& command, const std::string& flag, absl::Duration& duration,
                            const std::string& preset, const std::string& help) {
  duration = *ParseDuration(preset);
  const auto set = [&duration, flag](const std::string& text) {
    const absl::StatusOr<absl::Duration> parsed = ParseDuration(text);
    if (!parsed.ok()) throw CLI::ValidationError(flag, std::string(parsed.status().message()));
    if (*parsed == absl::ZeroDuration()) throw CLI::ValidationError(flag, "it must be more than 0");
    duration = *parsed;
  };
  return command.add_option_function<std::string>(flag, set, help)
      ->type_name("TIME")
      ->default_str(preset);
}

void DefineServe(CLI::App& command, ServeOptions& options) {
  options.server.listen = {"127.0.0.1:50151"};
  command
      .add_option("--listen", options.server.listen,
                  "HOST:PORT or unix:PATH; port 0 picks a free one. May be repeated.")
      ->type_name("ADDR")
      ->delimiter(',')
      ->capture_default_str()
      ->envname("REPLAYRING_LISTEN");
  command
      .add_option("--data-dir", options.data_dir,
                  "Keep the data in this folder. Default: in memory only.")
      ->type_name("DIR")
      ->envname("REPLAYRING_DATA_DIR");
  DefineDuration(command, "--checkpoint-interval", options.checkpoint_interval, "5m",
                 "How often updates, priorities and parameters are saved.")
      ->envname("REPLAYRING_CHECKPOINT_INTERVAL");
  DefineMemoryLimit(command, options.memory_limit);
  command
      .add_flag("--allow-insecure", options.server.allow_insecure,
                "Listen beyond loopback, where anyone can read and change the data.")
      ->envname("REPLAYRING_ALLOW_INSECURE");
  command
      .add_flag("--stop-with-stdin", options.stop_with_stdin,
                "Stop when standard input closes, so as not to outlive a parent process.")
      ->envname("REPLAYRING_STOP_WITH_STDIN");
}

absl::Status RequestCheckpoint(const std::string& address, absl::Duration timeout) {
  // A checkpoint may take long, but a daemon that is not there should be reported soon.
  const client::Client client(address, {.timeout = std::min(timeout, absl::Seconds(5))});
  RR_RETURN_IF_ERROR(client.ListTables().status());
  RR_RETURN_IF_ERROR(client.Checkpoint(timeout));
  std::cout << "the checkpoint is on disk\n";
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  CLI::App app("A replay-buffer daemon for distributed reinforcement learning.", "replayring");
  app.set_version_flag("--version", "replayring " REPLAYRING_VERSION);
  app.require_subcommand(1);
  ServeOptions serve;
  DefineServe(*app.add_subcommand("serve", "Run the daemon."), serve);

  std::string address = "127.0.0.1:50151";
  absl::Duration timeout;
  CLI::App& checkpoint =
      *app.add_subcommand("checkpoint", "Have a running daemon save all of its state now.");
  checkpoint.add_option("--address", address, "The daemon's.")
      ->type_name("ADDR")
      ->capture_default_str()
      ->envname("REPLAYRING_ADDRESS");
  DefineDuration(checkpoint, "--timeout", timeout, "1h", "How long the checkpoint may take.");

  std::string folder;
  CLI::App& verify =
      *app.add_subcommand("verify", "Check every file of a data folder that is not in use.");
  verify.add_option("DIR", folder, "The data folder.")->required();

  std::string new_folder;
  CLI::App& salvage =
      *app.add_subcommand("salvage", "Copy what is intact in a damaged data folder to a new one.");
  salvage.add_option("DIR", folder, "The damaged folder, which is not changed.")->required();
  salvage.add_option("NEW_DIR", new_folder, "An empty or new folder.")->required();
  DefineMemoryLimit(salvage, serve.memory_limit);
  CLI11_PARSE(app, argc, argv);

  spdlog::set_default_logger(spdlog::stderr_color_mt("replayring"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v");
  absl::Status status;
  if (checkpoint.parsed()) {
    status = RequestCheckpoint(address, timeout);
  } else if (verify.parsed()) {
    status = VerifyFolder(folder);
  } else if (salvage.parsed()) {
    status = SalvageFolder(folder, new_folder, serve.memory_limit);
  } else {
    status = RunDaemon(serve);
  }
  if (!status.ok()) std::cerr << "replayring: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace replayring

int main(int argc, char** argv) {
  try {
    return replayring::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "replayring: " << error.what() << '\n';
    return 1;
  }
}
