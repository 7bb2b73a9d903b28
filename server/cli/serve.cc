#include "server/cli/serve.h"

#include <malloc.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <iostream>
#include <random>

#include "server/cli/memory_limit.h"
#include "server/cli/units.h"

namespace replayring {
namespace {

// Threads inherit the mask, so the signals reach only the descriptor.
int BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signalfd(-1, &signals, SFD_CLOEXEC);
}

void AwaitStop(int signals, bool stop_with_stdin) {
  std::array<pollfd, 2> sources = {pollfd{signals, POLLIN, 0},
                                   pollfd{stop_with_stdin ? STDIN_FILENO : -1, POLLIN, 0}};
  while (true) {
    if (poll(sources.data(), sources.size(), -1) < 0) continue;
    char ignored = 0;
    if (sources[0].revents != 0 || read(STDIN_FILENO, &ignored, 1) <= 0) return;
  }
}

void PrepareProcess() {
  std::signal(SIGPIPE, SIG_IGN);
  // Every writer has a connection.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // By default each large message would be mapped, faulted in and unmapped again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
}

int64_t NowMicros() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

uint64_t Entropy() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

absl::Status RunDaemon(const ServeOptions& options) {
  const int signals = BlockStopSignals();
  PrepareProcess();
  // gRPC may let go of a block on a thread of its own after the server has gone, so these two are
  // never destroyed.
  static auto& budget = *new MemoryBudget(options.memory_limit.value_or(AvailableMemory() / 5 * 4));
  static auto& pool = *new BlockPool(budget);
  const Environment environment{pool, NowMicros, Entropy};
  Daemon daemon(environment);

  RR_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(options.server, daemon));
  spdlog::info("memory only: records are lost when the daemon stops; the memory limit is {}",
               FormatBytes(static_cast<double>(budget.limit())));
  for (const std::string& address : server->addresses()) {
    std::cout << "listening on " << address << '\n' << std::flush;
  }
  AwaitStop(signals, options.stop_with_stdin);
  spdlog::info("stopping");
  return absl::OkStatus();
}

}  // namespace replayring
