#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/mutex.h"
#include "common/tensor/tensordict.h"
#include "replayring/v1/tensor.pb.h"
#include "server/runtime/environment.h"
#include "server/runtime/wait_list.h"
#include "server/storage/block_pool.h"

namespace replayring {

// One version of a named TensorDict, encoded. It never changes, and all who fetch it share it.
struct ParameterSet {
  int64_t version = 0;
  v1::Layout layout;
  Bytes data;
  // It is from a checkpoint, so later versions may have been handed out and lost.
  bool recovered = false;
  std::unique_ptr<Charge> layout_charge;
};

// The newest version of each named TensorDict. Thread-safe.
class ParameterStore {
 public:
  explicit ParameterStore(const Environment& environment) : environment_(environment) {}

  // Returns the new version.
  absl::StatusOr<int64_t> Publish(const std::string& name, const TensorDict& parameters);
  Attempt<std::shared_ptr<const ParameterSet>> Fetch(const std::string& name,
                                                     std::optional<int64_t> newer_than,
                                                     const Caller& caller);
  void Unpark(const Waiter& waiter);

  // While the status is not OK, calls fail with it, and so do those that wait.
  void SetStatus(const absl::Status& status);

  using Sets = std::map<std::string, std::shared_ptr<const ParameterSet>>;
  Sets List() const;
  // Takes a set from recovery.
  void Adopt(const std::string& name, ParameterSet set);

 private:
  std::shared_ptr<const ParameterSet> Newest(const std::string& name) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  MemoryUse UseOf(const std::string& name, size_t bytes) const;

  const Environment& environment_;
  mutable Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  Sets sets_ ABSL_GUARDED_BY(mutex_);
  // Each needs a name to be published.
  WaitList<std::string> fetchers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
