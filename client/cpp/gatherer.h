#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "client/cpp/leases.h"
#include "client/cpp/shards.h"
#include "client/cpp/supply.h"

namespace replayring::client {

// Samples one view from several shards, as docs/shards.md describes. Thread-safe.
class Gatherer : public std::enable_shared_from_this<Gatherer> {
 public:
  explicit Gatherer(const v1::TableOptions& options);

  absl::StatusOr<Batch> Sample(Shards& shards, Leases& leases, const v1::SampleRequest& request,
                               const CallOptions& options, RecycledBuffers* buffers);
  absl::StatusOr<bool> CanSample(Shards& shards, Leases& leases, const v1::SampleRequest& request,
                                 absl::Time deadline);

  // Starts again from the seed of these options, if they have one.
  void Reseed(const v1::TableOptions& options);
  // For when this process has changed the table: the next sample asks first.
  void Expire();
  // The bytes of the slices that are kept for a later call.
  size_t KeptBytes();
  // Frees those slices, and returns how many there were.
  size_t DropKept();
  void Note(size_t shard, const v1::Offer& offer);

 private:
  class Attempt;

  // What the table was last described for. Offers that differ from it call for another look.
  struct Known {
    std::optional<uint64_t> fingerprint;
    std::map<size_t, uint64_t> generations;
  };

  // What was sampled for calls that failed or had gone on, for one kind of request.
  struct Kept {
    std::string kind;
    std::vector<Part> parts;
  };

  // Empty if the view has none. Refuses a request whose leftovers would lack it.
  absl::StatusOr<Key> VersionKeyFor(Shards& shards, const v1::SampleRequest& request,
                                    absl::Time deadline);
  bool IsMendingDue();
  std::vector<Part> TakeKept(const std::string& kind);
  void Keep(const std::string& kind, std::vector<Part> parts);

  std::atomic<bool> has_lease_;
  Mutex mutex_;
  std::mt19937_64 random_ ABSL_GUARDED_BY(mutex_);
  Offers offers_ ABSL_GUARDED_BY(mutex_);
  absl::Time offered_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  // Counts calls of Expire. Offers that were asked for before the last one are out of date.
  uint64_t expiries_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time mended_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  Known known_ ABSL_GUARDED_BY(mutex_);
  // The oldest kind is first.
  std::vector<Kept> kept_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring::client
