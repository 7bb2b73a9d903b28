#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "client/cpp/connection.h"
#include "client/cpp/workers.h"

namespace replayring::client {

// Calls to several shards at once, at most one to each. Use it from one thread. Those that have not
// ended when it is destroyed run on, and if they are overdue by then, their shards are away.
class FanOut {
 public:
  struct Outcome {
    size_t shard;
    absl::StatusOr<Rope> reply;
  };
  struct Call {
    const char* method;
    Rope request;
    absl::Time deadline = absl::InfiniteFuture();
    int timeout_field = 0;
    // Gets a reply that arrives after the FanOut has been destroyed, maybe on another thread.
    std::function<void(const Rope&)> take_late_reply;
  };

  explicit FanOut(Workers& workers, Canceller* canceller = nullptr);
  ~FanOut();
  FanOut(const FanOut&) = delete;
  FanOut& operator=(const FanOut&) = delete;

  void Start(size_t shard, const std::shared_ptr<Connection>& connection, Call call);
  // Waits for a call to end. It returns nothing if none is pending, if the canceller has fired, or
  // if all are overdue and `at_least` has passed too.
  std::optional<Outcome> Next(absl::Time at_least = absl::InfinitePast());
  bool IsPending(size_t shard) const { return pending_.contains(shard); }
  bool empty() const { return pending_.empty(); }
  void Abort();

 private:
  struct Shared;
  struct Pending {
    std::shared_ptr<Connection> connection;
    std::shared_ptr<Canceller> canceller;
    std::function<void(const Rope&)> take_late_reply;
    absl::Time overdue_at;
  };

  Workers& workers_;
  Canceller* canceller_;
  std::shared_ptr<Shared> shared_;
  std::map<size_t, Pending> pending_;
};

}  // namespace replayring::client
