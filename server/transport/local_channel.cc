#include "server/transport/local_channel.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <utility>

#include "common/wire/local_socket.h"

namespace replayring {
namespace {

constexpr uint64_t kStopId = 0;
constexpr uint64_t kListenerId = 1;
constexpr uint64_t kBellId = 2;
// Edge-triggered, so that each event wakes one thread, once.
constexpr uint32_t kConnectionEvents = EPOLLIN | EPOLLRDHUP | EPOLLET;
constexpr auto kTimeToGreet = std::chrono::seconds(2);

}  // namespace

LocalChannel::LocalChannel(Transport& transport)
    : transport_(transport),
      listener_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
      events_(epoll_create1(EPOLL_CLOEXEC)),
      stop_(eventfd(0, EFD_CLOEXEC)),
      bell_(eventfd(1, EFD_CLOEXEC)),
      last_id_(kBellId) {
  const std::string name = RandomText(transport.daemon.environment);
  if (events_.get() < 0 || stop_.get() < 0 || bell_.get() < 0 ||
      !AtLocalSocket(bind, listener_, name) || listen(listener_.get(), SOMAXCONN) != 0)
    return;
  transport.daemon.local_tickets.SetSocket(name);
  Watch(EPOLL_CTL_ADD, stop_.get(), kStopId, EPOLLIN);
  Watch(EPOLL_CTL_ADD, listener_.get(), kListenerId, EPOLLIN | EPOLLONESHOT);
  Watch(EPOLL_CTL_ADD, bell_.get(), kBellId, EPOLLONESHOT);
  threads_.resize(std::clamp(std::thread::hardware_concurrency(), 2U, 16U));
  for (std::thread& thread : threads_) thread = std::thread(&LocalChannel::Run, this);
}

void LocalChannel::Watch(int operation, int socket, uint64_t id, uint32_t events) const {
  epoll_event event{events, {.u64 = id}};
  epoll_ctl(events_.get(), operation, socket, &event);
}

void LocalChannel::Run() {
  while (true) {
    epoll_event event{};
    if (epoll_wait(events_.get(), &event, 1, -1) != 1) continue;
    const uint64_t id = event.data.u64;
    if (id == kStopId) return;
    if (id == kListenerId) {
      Accept();
      Watch(EPOLL_CTL_MOD, listener_.get(), kListenerId, EPOLLIN | EPOLLONESHOT);
    } else if (id == kBellId) {
      GiveTurn();
    } else if (const auto connection = Find(id)) {
      connection->OnEvents(event.events);
    }
  }
}

std::shared_ptr<LocalConnection> LocalChannel::Find(uint64_t id) {
  const MutexLock lock(mutex_);
  const auto found = connections_.find(id);
  return found != connections_.end() ? found->second : nullptr;
}

void LocalChannel::QueueTurn(uint64_t id) {
  const MutexLock lock(mutex_);
  turns_.push_back(id);
  if (turns_.size() == 1) Watch(EPOLL_CTL_MOD, bell_.get(), kBellId, EPOLLIN | EPOLLONESHOT);
}

void LocalChannel::GiveTurn() {
  uint64_t id = 0;
  {
    const MutexLock lock(mutex_);
    if (turns_.empty()) return;
    id = turns_.front();
    turns_.pop_front();
    if (!turns_.empty()) Watch(EPOLL_CTL_MOD, bell_.get(), kBellId, EPOLLIN | EPOLLONESHOT);
  }
  if (const auto connection = Find(id)) connection->OnTurn();
}

void LocalChannel::Accept() {
  Descriptor socket =
      transport_.daemon.connections.Accept(listener_, ConnectionLimit::Purpose::kService);
  const int number = socket.get();
  const MutexLock lock(mutex_);
  if (number < 0 || is_stopping_) return;
  const uint64_t id = ++last_id_;
  const auto watch_output = [this, number, id](bool watches) {
    Watch(EPOLL_CTL_MOD, number, id, kConnectionEvents | (watches ? uint32_t{EPOLLOUT} : 0));
  };
  const auto ask_for_turn = [this, id] { QueueTurn(id); };
  const auto forget = [this, id] {
    const MutexLock forgetting(mutex_);
    connections_.erase(id);
  };
  const auto& connection = connections_[id] = std::make_shared<LocalConnection>(
      std::move(socket), transport_, LocalConnection::Watcher{watch_output, ask_for_turn, forget});
  Watch(EPOLL_CTL_ADD, number, id, kConnectionEvents);
  transport_.executors.quick.PostAt(Executor::Clock::now() + kTimeToGreet,
                                    [weak = std::weak_ptr(connection)] {
                                      if (const auto waiting = weak.lock())
                                        waiting->ExpectGreeting();
                                    });
}

std::vector<std::shared_ptr<LocalConnection>> LocalChannel::StopAccepting() {
  std::vector<std::shared_ptr<LocalConnection>> all;
  const MutexLock lock(mutex_);
  is_stopping_ = true;
  all.reserve(connections_.size());
  for (const auto& [id, connection] : connections_) all.push_back(connection);
  return all;
}

void LocalChannel::Stop(std::chrono::system_clock::time_point deadline) {
  for (const auto& connection : StopAccepting()) connection->Retire();
  for (auto left = StopAccepting(); !left.empty(); left = StopAccepting()) {
    for (const auto& connection : left) {
      if (std::chrono::system_clock::now() >= deadline) connection->Break();
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  eventfd_write(stop_.get(), 1);
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

}  // namespace replayring
