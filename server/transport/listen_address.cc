#include "server/transport/listen_address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <filesystem>
#include <memory>
#include <set>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"

namespace replayring {
namespace {

constexpr uint32_t kMaxPort = 65535;

absl::Status Failure(int error) {
  return absl::UnavailableError(std::generic_category().message(error));
}

Descriptor NewSocket(int family) {
  return Descriptor(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

// Connections inherit the options of their listener.
void SetTcpOptions(const Descriptor& socket) {
  // Ends a connection whose peer takes no bytes, where a keepalive ping could not even be sent.
  constexpr int kStuckMilliseconds = 60'000;
  const auto set = [&](int level, int name, int value) {
    setsockopt(socket.get(), level, name, &value, sizeof(value));
  };
  set(SOL_SOCKET, SO_REUSEADDR, 1);
  set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, kStuckMilliseconds);
}

// The errno, or 0.
int Listen(const Descriptor& socket, const sockaddr* address, socklen_t size) {
  const bool listens = socket.get() >= 0 && bind(socket.get(), address, size) == 0 &&
                       listen(socket.get(), SOMAXCONN) == 0;
  return listens ? 0 : errno;
}

bool IsLoopback(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    const uint32_t ip = ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
    return ip >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
}

in_port_t& PortOf(sockaddr* address) {
  return address->sa_family == AF_INET ? reinterpret_cast<sockaddr_in*>(address)->sin_port
                                       : reinterpret_cast<sockaddr_in6*>(address)->sin6_port;
}

}  // namespace

absl::Status ListenAddress::BindUnix(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(address.sun_path)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a socket's path has 1 to ", sizeof(address.sun_path) - 1, " bytes"));
  }
  path.copy(address.sun_path, path.size());
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  if (std::error_code ignored; std::filesystem::is_socket(path, ignored)) {
    // Nobody answers on one that a crash left behind.
    const Descriptor probe = NewSocket(AF_UNIX);
    if (connect(probe.get(), generic, sizeof(address)) == 0) return Failure(EADDRINUSE);
    if (errno != ECONNREFUSED) return Failure(errno);
    unlink(path.c_str());
  }
  Descriptor socket = NewSocket(AF_UNIX);
  if (const int error = Listen(socket, generic, sizeof(address))) {
    return Failure(error == EADDRINUSE ? EEXIST : error);
  }
  path_ = path;
  sockets_.push_back(std::move(socket));
  return absl::OkStatus();
}

absl::Status ListenAddress::BindTcp() {
  const size_t colon = text_.rfind(':');
  uint32_t port = 0;
  if (colon == 0 || colon == std::string::npos ||
      !absl::SimpleAtoi(text_.substr(colon + 1), &port) || port > kMaxPort) {
    return absl::InvalidArgumentError("expected HOST:PORT, with a port up to 65535, or unix:PATH");
  }
  text_.resize(colon);
  std::string host(absl::StripSuffix(absl::StripPrefix(text_, "["), "]"));
  // As in gRPC's own servers, either wildcard stands for both families, where there are two.
  if (host == "0.0.0.0" || host == "::") host = NewSocket(AF_INET6).get() >= 0 ? "::" : "0.0.0.0";
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first)) {
    return absl::InvalidArgumentError(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::set<std::string> seen;
  for (addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (!seen.emplace(reinterpret_cast<char*>(entry->ai_addr), entry->ai_addrlen).second) continue;
    is_local_ = is_local_ && IsLoopback(entry->ai_addr);
    PortOf(entry->ai_addr) = htons(port);
    Descriptor socket = NewSocket(entry->ai_family);
    if (socket.get() >= 0) SetTcpOptions(socket);
    const int error = Listen(socket, entry->ai_addr, entry->ai_addrlen);
    // A name may also stand for an IPv6 address on a machine without IPv6.
    if (error == EADDRNOTAVAIL || error == EAFNOSUPPORT) continue;
    if (error != 0) return Failure(error);
    getsockname(socket.get(), entry->ai_addr, &entry->ai_addrlen);
    port = ntohs(PortOf(entry->ai_addr));
    sockets_.push_back(std::move(socket));
  }
  absl::StrAppend(&text_, ":", port);
  return sockets_.empty() ? Failure(EADDRNOTAVAIL) : absl::OkStatus();
}

absl::StatusOr<ListenAddress> ListenAddress::Bind(const std::string& text) {
  ListenAddress address;
  address.text_ = text;
  absl::string_view path = text;
  const absl::Status status = absl::ConsumePrefix(&path, "unix:")
                                  ? address.BindUnix(std::string(absl::StripPrefix(path, "//")))
                                  : address.BindTcp();
  RR_RETURN_IF_ERROR(WithContext(status, "cannot listen on " + Quote(text)));
  return address;
}

ListenAddress::~ListenAddress() {
  if (is_unix() && !sockets_.empty()) unlink(path_.c_str());
}

}  // namespace replayring
