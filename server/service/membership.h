#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "common/base/mutex.h"
#include "replayring/v1/shard.pb.h"
#include "server/table/catalog.h"

namespace replayring {

// What a caller's shard header says.
struct ShardPlace {
  static absl::StatusOr<ShardPlace> Parse(absl::string_view header);
  // SHARDS_CHANGED if the caller knows of fewer.
  absl::Status CheckCount(size_t shards) const;

  uint32_t index = 0;
  uint32_t count = 0;
};

// The daemon's place among its shards, as shard.proto describes it. Thread-safe.
class Membership {
 public:
  using Candidates = std::vector<uint32_t>;

  // `addresses` may be empty. `catalog` must outlive this.
  Membership(const Catalog& catalog, std::vector<std::string> addresses)
      : catalog_(catalog), addresses_(std::move(addresses)) {}

  v1::DescribeShardResponse Describe() const;
  size_t count() const { return addresses_.size(); }
  uint64_t Score(absl::string_view stream) const;
  // Whether the caller sees the shards as they are. `header` is empty if it sent none.
  absl::Status CheckView(absl::string_view header) const;

  // Two writers that place one new name among different candidates could create it on two shards.
  // Each asks every shard first, so of the two views a shard accepts only the one that it heard
  // last.
  void NoteCandidates(Candidates candidates);
  absl::Status AdmitNewStreams(const Candidates& candidates) const;

 private:
  const Catalog& catalog_;
  const std::vector<std::string> addresses_;
  mutable Mutex mutex_;
  Candidates candidates_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
