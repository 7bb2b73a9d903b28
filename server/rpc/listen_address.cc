#include "server/rpc/listen_address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <memory>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "tensor/errors.h"

namespace replayring {
namespace {

constexpr char kUnixPrefix[] = "unix:";
constexpr uint32_t kMaxPort = 65535;

absl::Status Failure(int error) {
  return absl::UnavailableError(std::generic_category().message(error));
}

// The errno of `operation`, bind or connect, on a new socket; 0 if it succeeds.
template <typename Operation>
int TrySocket(Operation operation, const sockaddr* address, socklen_t size) {
  const int descriptor = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (descriptor < 0) return errno;
  const int on = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error = operation(descriptor, address, size) == 0 ? 0 : errno;
  close(descriptor);
  return error;
}

absl::Status ProbeUnix(absl::string_view path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(address.sun_path)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a socket's path has 1 to ", sizeof(address.sun_path) - 1, " bytes"));
  }
  path.copy(address.sun_path, path.size());
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  std::error_code ignored;
  if (std::filesystem::is_socket(address.sun_path, ignored)) {
    // Nobody answers on one that a crash left behind, and gRPC replaces it.
    const int error = TrySocket(connect, generic, sizeof(address));
    return error == ECONNREFUSED ? absl::OkStatus() : Failure(error == 0 ? EADDRINUSE : error);
  }
  const int error = TrySocket(bind, generic, sizeof(address));
  if (error != 0) return Failure(error == EADDRINUSE ? EEXIST : error);
  unlink(address.sun_path);
  return absl::OkStatus();
}

bool IsLoopback(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    const uint32_t ip = ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
    return ip >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
}

// Returns whether all of the host's addresses are loopback.
absl::StatusOr<bool> ProbeTcp(const std::string& text) {
  const size_t colon = text.rfind(':');
  uint32_t port = 0;
  if (colon == 0 || colon == std::string::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port > kMaxPort) {
    return absl::InvalidArgumentError("expected HOST:PORT, with a port up to 65535, or unix:PATH");
  }
  const absl::string_view bracketed = absl::string_view(text).substr(0, colon);
  const std::string host(absl::StripSuffix(absl::StripPrefix(bracketed, "["), "]"));
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &hints, &first)) {
    return absl::InvalidArgumentError(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  bool is_local = true;
  bool any_bound = false;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    is_local = is_local && IsLoopback(entry->ai_addr);
    const int error = TrySocket(bind, entry->ai_addr, entry->ai_addrlen);
    // A name may also stand for an IPv6 address on a machine without IPv6.
    if (error != 0 && error != EADDRNOTAVAIL && error != EAFNOSUPPORT) return Failure(error);
    any_bound = any_bound || error == 0;
  }
  if (!any_bound) return Failure(EADDRNOTAVAIL);
  return is_local;
}

}  // namespace

absl::StatusOr<ListenAddress> ListenAddress::Probe(const std::string& text) {
  absl::StatusOr<bool> is_local = true;
  if (absl::string_view path = text; absl::ConsumePrefix(&path, kUnixPrefix)) {
    absl::ConsumePrefix(&path, "//");
    if (const absl::Status status = ProbeUnix(path); !status.ok()) is_local = status;
  } else {
    is_local = ProbeTcp(text);
  }
  if (!is_local.ok()) return WithContext(is_local.status(), "cannot listen on " + Quote(text));
  return ListenAddress{text, *is_local};
}

bool ListenAddress::is_unix() const { return absl::StartsWith(text, kUnixPrefix); }

std::string ListenAddress::WithPort(int port) const {
  if (is_unix()) return text;
  return absl::StrCat(text.substr(0, text.rfind(':')), ":", port);
}

}  // namespace replayring
