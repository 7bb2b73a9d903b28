#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>

#include "client/cpp/receipt.h"
#include "client/cpp/shards.h"

namespace replayring::client {

// The leases that a client holds. It renews them until they end. Thread-safe.
class Leases {
 public:
  explicit Leases(Shards& shards) : shards_(shards) {}
  // Releases those that are left.
  ~Leases();
  Leases(const Leases&) = delete;
  Leases& operator=(const Leases&) = delete;

  void Hold(const ViewName& view, const std::string& receipt, absl::Duration lease);
  void Forget(const ViewName& view, const std::string& receipt);
  // Releases leases that nobody has a use for. It tries once, since they run out anyway.
  void Discard(const ViewName& view, const std::string& receipt, bool unseen);

 private:
  // A table, a view and a shard. Each has a thread, so that one that is away delays no other.
  using Lessor = std::tuple<std::string, std::string, size_t>;

  struct Holding {
    std::string Receipt() const;

    std::set<std::string> tickets;
    absl::Duration lease;
    absl::Time due = absl::InfiniteFuture();
    std::shared_ptr<Canceller> canceller;
  };

  // A lessor's thread, which renews its leases. It ends once a renewal is due and none is held.
  void KeepUp(const Lessor& from);
  // Returns the pause before the next renewal.
  absl::Duration Renew(const Lessor& from, const std::string& receipt, absl::Duration lease,
                       Canceller* canceller);

  Shards& shards_;
  Mutex mutex_;
  CondVar changed_;
  // Only its thread removes an entry.
  std::map<Lessor, Holding> held_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace replayring::client
