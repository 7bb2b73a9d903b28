#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "client/cpp/gatherer.h"
#include "client/cpp/leases.h"
#include "client/cpp/recycled_buffers.h"
#include "client/cpp/shards.h"
#include "client/cpp/timeout.h"
#include "client/cpp/update_queue.h"

namespace replayring::client {

// What a Client shares with its tables and writers. Thread-safe.
class Session {
 public:
  Session(std::vector<std::string> addresses, const ClientOptions& options)
      : shards_(std::move(addresses), options), timeout_(options.timeout) {}

  Shards& shards() { return shards_; }
  RecycledBuffers& buffers() { return buffers_; }
  Leases& leases() { return leases_; }
  UpdateQueue& updates() { return updates_; }
  absl::Duration timeout() const { return timeout_; }
  absl::Time DeadlineOf(Timeout given) const { return absl::Now() + given.value_or(timeout_); }

  // Parses the reply into `response`, and returns its `data`.
  absl::StatusOr<Rope> Call(size_t shard, const char* method, const Rope& request,
                            google::protobuf::MessageLite& response, const CallOptions& options);

  // Samples from the only daemon. Nothing if there are several shards.
  absl::StatusOr<std::optional<Batch>> SampleOnly(const Rope& request, const CallOptions& options,
                                                  bool contiguous);

  // Whether there is one daemon, and round trips to it are slow enough to be worth overlapping.
  bool IsFar();

  // Makes the view's gatherer on first use, with the seed in `options`.
  std::shared_ptr<Gatherer> GathererOf(const std::string& table, const std::string& view,
                                       const v1::TableOptions& options);
  // Null unless the view has been sampled from shards.
  std::shared_ptr<Gatherer> FindGatherer(const std::string& table, const std::string& view);
  // For when this process has changed the table: the next sample of each view asks first.
  void ExpireOffers(const std::string& table);
  std::vector<std::shared_ptr<Gatherer>> AllGatherers();
  void ForgetGatherer(const std::string& table, const std::string& view);
  void ForgetGatherers(const std::string& table);

 private:
  // If there are many, forgets those that no call uses and that keep no slices.
  void ForgetIdleGatherers() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Shards shards_;
  const absl::Duration timeout_;
  RecycledBuffers buffers_;
  Mutex mutex_;
  // By table and view.
  std::map<std::string, std::map<std::string, std::shared_ptr<Gatherer>>> gatherers_
      ABSL_GUARDED_BY(mutex_);
  Leases leases_{shards_};
  // Last, so that its thread ends before the rest does.
  UpdateQueue updates_;
};

}  // namespace replayring::client
