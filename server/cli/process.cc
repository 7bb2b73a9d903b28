#include "server/cli/process.h"

#include <malloc.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <fstream>
#include <memory>
#include <random>

#include "absl/time/clock.h"
#include "common/base/units.h"
#include "server/cli/memory_limit.h"

namespace replayring {
namespace {

constexpr int kMallocThreshold = 32 << 20;

void PrepareProcess(size_t memory_limit) {
  // Both become errors of the write that caused them.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Every writer has a connection.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // By default each large message would be mapped, faulted in and unmapped again.
  mallopt(M_MMAP_THRESHOLD, kMallocThreshold);
  mallopt(M_TRIM_THRESHOLD, kMallocThreshold);
  // What is freed in one arena is of no use to the threads of another, and no limit counts it.
  constexpr size_t kBytesPerArena = size_t{512} << 20;
  mallopt(M_ARENA_MAX, static_cast<int>(std::clamp<size_t>(memory_limit / kBytesPerArena, 1, 16)));
}

uint64_t Entropy() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

Environment MakeEnvironment(std::optional<int64_t> memory_limit) {
  // gRPC may let go of a block on a thread of its own after the server has gone, so these two are
  // never destroyed.
  static auto& budget =
      *new MemoryBudget(memory_limit.value_or(DefaultMemoryLimit(AvailableMemory())),
                        MemoryBudget::Scope::kWholeProcess);
  static auto& pool = *new BlockPool(budget);
  PrepareProcess(budget.limit());
  return {.pool = pool,
          .now_micros = [] { return absl::ToUnixMicros(absl::Now()); },
          .entropy = Entropy,
          .warn = [](const std::string& message) { spdlog::warn("{}", message); },
          .steady_micros =
              [] {
                return std::chrono::steady_clock::now().time_since_epoch() /
                       std::chrono::microseconds(1);
              }};
}

Progress LogProgress(const char* activity) {
  return [activity, last = absl::Now()](uint64_t done, uint64_t total) mutable {
    if (absl::Now() - last >= absl::Seconds(1)) {
      last = absl::Now();
      spdlog::info("{}: {} of {}", activity, FormatBytes(done), FormatBytes(total));
    }
    return absl::OkStatus();
  };
}

size_t ResidentBytes() {
  size_t mapped = 0;
  size_t resident = 0;
  size_t shared = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> shared;
  return (resident - shared) * sysconf(_SC_PAGESIZE);
}

void ReleaseFreeMemory(BlockPool& pool) {
  pool.Trim();
  malloc_trim(0);
}

StopRequest::StopRequest(bool with_stdin) : with_stdin_(with_stdin) {
  // Threads inherit the mask, so the signals reach only the descriptor.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  // A blocked signal is delivered even if it is ignored, which would undo nohup.
  if (struct sigaction hangup{};
      sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
    sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  signals_ = signalfd(-1, &signals, SFD_CLOEXEC);
}

bool StopRequest::Wait(absl::Duration limit) const {
  const auto milliseconds = static_cast<int>(absl::ToInt64Milliseconds(limit));
  std::array<pollfd, 2> sources = {pollfd{signals_, POLLIN, 0},
                                   pollfd{with_stdin_ ? STDIN_FILENO : -1, POLLIN, 0}};
  if (poll(sources.data(), sources.size(), milliseconds) <= 0) return false;
  char ignored = 0;
  return sources[0].revents != 0 || read(STDIN_FILENO, &ignored, 1) <= 0;
}

}  // namespace replayring
