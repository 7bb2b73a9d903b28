#include "server/service/connection_limit.h"

#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <thread>

#include "absl/strings/str_cat.h"

namespace replayring {

int64_t ConnectionLimit::Allowed(Purpose purpose) {
  constexpr int64_t kReserved = 64;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const auto all = static_cast<int64_t>(std::min<rlim_t>(files.rlim_cur, INT32_MAX));
  const int64_t reserved = std::min(kReserved, all / 2);
  return all - (purpose == Purpose::kHealth ? reserved * 3 / 4 : reserved);
}

int64_t ConnectionLimit::CountOpen() {
  std::error_code error;
  const std::filesystem::directory_iterator descriptors("/proc/self/fd", error);
  return error ? Allowed() : std::distance(descriptors, {});
}

bool ConnectionLimit::IsReached() {
  const Descriptor lowest_free(eventfd(0, EFD_CLOEXEC));
  return lowest_free.get() < 0 || lowest_free.get() >= Allowed();
}

Descriptor ConnectionLimit::Accept(const Descriptor& listener, Purpose purpose) {
  Descriptor connection(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  const bool has_none_left = connection.get() < 0 && (errno == EMFILE || errno == ENFILE);
  if (!has_none_left && connection.get() < Allowed(purpose)) return connection;
  ++refused_;
  if (const auto suffix = limiter_.Admit("refused", environment_.now_micros())) {
    environment_.warn(absl::StrCat("refused a connection: the ", Allowed(),
                                   " file descriptors that connections may take are in use; raise "
                                   "the limit on open files (ulimit -n, LimitNOFILE)",
                                   *suffix));
  }
  // The connection then stays in the queue, and the listener readable.
  if (has_none_left) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  return Descriptor();
}

}  // namespace replayring
