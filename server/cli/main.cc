#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>

#include "server/cli/serve.h"
#include "server/cli/units.h"

namespace replayring {
namespace {

// Turns a size with a unit into plain digits.
std::string ExpandSize(std::string& text) {
  const absl::StatusOr<int64_t> size = ParseSize(text);
  if (!size.ok()) return std::string(size.status().message());
  text = std::to_string(*size);
  return *size > 0 ? "" : "it must be more than 0";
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
      .add_option("--memory-limit", options.memory_limit,
                  "Such as 8GiB. Default: 80% of the cgroup's or the host's memory.")
      ->type_name("SIZE")
      ->transform(CLI::Validator(ExpandSize, ""))
      ->envname("REPLAYRING_MEMORY_LIMIT");
  command
      .add_flag("--allow-insecure", options.server.allow_insecure,
                "Listen beyond loopback, where anyone can read and change the data.")
      ->envname("REPLAYRING_ALLOW_INSECURE");
  command
      .add_flag("--stop-with-stdin", options.stop_with_stdin,
                "Stop when standard input closes, so as not to outlive a parent process.")
      ->envname("REPLAYRING_STOP_WITH_STDIN");
}

int Main(int argc, char** argv) {
  CLI::App app("A replay-buffer daemon for distributed reinforcement learning.", "replayring");
  app.set_version_flag("--version", "replayring " REPLAYRING_VERSION);
  app.require_subcommand(1);
  ServeOptions serve;
  DefineServe(*app.add_subcommand("serve", "Run the daemon."), serve);
  CLI11_PARSE(app, argc, argv);

  spdlog::set_default_logger(spdlog::stderr_color_mt("replayring"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v");
  const absl::Status status = RunDaemon(serve);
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
