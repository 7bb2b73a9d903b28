#include "server/service/membership.h"

#include <xxhash.h>

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace replayring {

absl::StatusOr<ShardPlace> ShardPlace::Parse(absl::string_view header) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(header, absl::MaxSplits('/', 1));
  ShardPlace place;
  if (absl::SimpleAtoi(parts.first, &place.index) && absl::SimpleAtoi(parts.second, &place.count))
    return place;
  return Error(Reason::kBadRequest, "the header ", kShardHeader, " must be INDEX/COUNT");
}

absl::Status ShardPlace::CheckCount(size_t shards) const {
  if (count >= shards) return absl::OkStatus();
  return Error(Reason::kShardsChanged, "there are ", shards, " shards, not ", count);
}

v1::DescribeShardResponse Membership::Describe() const {
  v1::DescribeShardResponse shard;
  shard.set_index(catalog_.shard_index());
  shard.mutable_addresses()->Add(addresses_.begin(), addresses_.end());
  shard.set_draining(catalog_.draining());
  shard.set_ready(catalog_.status().ok());
  return shard;
}

uint64_t Membership::Score(absl::string_view stream) const {
  return XXH3_64bits_withSeed(stream.data(), stream.size(), catalog_.shard_index());
}

absl::Status Membership::CheckView(absl::string_view header) const {
  if (header.empty()) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(const ShardPlace place, ShardPlace::Parse(header));
  RR_RETURN_IF_ERROR(place.CheckCount(count()));
  if (place.index == catalog_.shard_index()) return absl::OkStatus();
  return Error(Reason::kWrongShard, "it is shard ", catalog_.shard_index(),
               ", but the client took it for shard ", place.index,
               "; list all shards, in the order of their --shard-index");
}

void Membership::NoteCandidates(Candidates candidates) {
  if (candidates.empty()) return;
  const MutexLock lock(mutex_);
  candidates_ = std::move(candidates);
}

absl::Status Membership::AdmitNewStreams(const Candidates& candidates) const {
  if (catalog_.draining()) {
    return Error(candidates.empty() ? Reason::kDraining : Reason::kShardsChanged, "shard ",
                 catalog_.shard_index(), " is draining, and takes no new streams");
  }
  const MutexLock lock(mutex_);
  if (candidates.empty() || candidates == candidates_) return absl::OkStatus();
  return Error(Reason::kShardsChanged, "the shards have changed since the streams were located");
}

}  // namespace replayring
