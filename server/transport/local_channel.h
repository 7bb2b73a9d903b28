#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/mutex.h"
#include "server/transport/local_connection.h"

namespace replayring {

// The Unix socket for clients on the daemon's host, which docs/protocol.md describes. A few threads
// serve all of its connections, and sleep while those are idle.
class LocalChannel {
 public:
  // If the system does not allow its socket, the daemon has no local channel.
  explicit LocalChannel(Transport& transport);
  ~LocalChannel() { Stop(std::chrono::system_clock::now()); }
  LocalChannel(const LocalChannel&) = delete;
  LocalChannel& operator=(const LocalChannel&) = delete;

  // Takes no more calls. Replies have until the deadline to get out, and then all calls are ended.
  void Stop(std::chrono::system_clock::time_point deadline);

 private:
  void Run();
  void Accept();
  void QueueTurn(uint64_t id);
  void GiveTurn();
  // Null if it has ended.
  std::shared_ptr<LocalConnection> Find(uint64_t id);
  void Watch(int operation, int socket, uint64_t id, uint32_t events) const;
  // Returns the connections that are left.
  std::vector<std::shared_ptr<LocalConnection>> StopAccepting();

  Transport& transport_;
  Descriptor listener_;
  Descriptor events_;
  Descriptor stop_;
  // Always readable, so that watching it wakes a thread.
  Descriptor bell_;
  Mutex mutex_;
  // Connections that have frames left, for which no event may come.
  std::deque<uint64_t> turns_ ABSL_GUARDED_BY(mutex_);
  // By the id that their events carry.
  absl::flat_hash_map<uint64_t, std::shared_ptr<LocalConnection>> connections_
      ABSL_GUARDED_BY(mutex_);
  uint64_t last_id_ ABSL_GUARDED_BY(mutex_);
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace replayring
