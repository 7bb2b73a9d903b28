#include "server/records/fencing.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "common/base/limits.h"

namespace replayring {
namespace {

absl::Status Fenced(const Stream& stream) {
  return Error(Reason::kFenced, "stream ", Quote(stream.name),
               " has been opened by a newer writer");
}

absl::Status CheckStreamCount(size_t count) {
  if (count <= kMaxStreams) return absl::OkStatus();
  return Error(Reason::kTooMany, "the table would have ", count, " streams; the limit is ",
               kMaxStreams);
}

absl::StatusOr<uint64_t> ChooseEpoch(const Store& store, const Claim& claim, int64_t now_micros) {
  uint64_t highest = 0;
  size_t unknown = 0;
  size_t own = 0;
  for (const std::string& name : claim.streams) {
    const Stream* stream = store.Find(name);
    if (stream == nullptr) {
      ++unknown;
      continue;
    }
    const bool is_own = stream->owner.writer_id == claim.writer_id;
    if (claim.epoch != 0 && !is_own && stream->owner.epoch >= claim.epoch) return Fenced(*stream);
    own += is_own ? 1 : 0;
    highest = std::max(highest, stream->owner.epoch);
  }
  if (unknown > 0 && claim.admit_new_streams) RR_RETURN_IF_ERROR(claim.admit_new_streams());
  RR_RETURN_IF_ERROR(CheckStreamCount(store.stream_count() + unknown));
  RR_RETURN_IF_ERROR(store.CheckRoomForStreams(unknown));
  if (claim.epoch != 0) return claim.epoch;
  // The same first call again, after its reply was lost.
  if (own == claim.streams.size()) return highest;
  return std::max<uint64_t>(highest + 1, now_micros);
}

}  // namespace

absl::Status CheckClaim(const Claim& claim) {
  // Far beyond any clock, and far from wrapping around.
  constexpr uint64_t kMaxEpoch = uint64_t{1} << 62;
  if (claim.streams.empty())
    return Error(Reason::kBadRequest, "a writer needs at least one stream");
  if (claim.writer_id == 0) return Error(Reason::kBadRequest, "writer_id must not be 0");
  if (claim.epoch > kMaxEpoch) {
    return Error(Reason::kBadRequest, "the epoch ", claim.epoch, " is not one that a daemon gave");
  }
  RR_RETURN_IF_ERROR(CheckStreamCount(claim.streams.size()));
  absl::flat_hash_set<absl::string_view> seen;
  for (const std::string& name : claim.streams) {
    RR_RETURN_IF_ERROR(CheckName("stream name", name));
    if (!seen.insert(name).second) {
      return Error(Reason::kBadRequest, "stream ", Quote(name), " is listed twice");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Lease> TakeStreams(Store& store, const Claim& claim, int64_t now_micros) {
  Lease lease{.writer_id = claim.writer_id};
  RR_ASSIGN_OR_RETURN(lease.epoch, ChooseEpoch(store, claim, now_micros));
  for (const std::string& name : claim.streams) {
    Stream* known = store.Find(name);
    Stream& stream = known != nullptr ? *known : store.Add(name);
    Owner& owner = stream.owner;
    const bool is_own = owner.writer_id == claim.writer_id;
    const bool continued = is_own || (claim.resume && claim.epoch == 0 && owner.closed);
    if (!continued) store.LeaveGap(stream);
    owner = {claim.writer_id, lease.epoch, is_own ? owner.sequence : 0, false, owner.event};
    v1::WriteResponse::Stream& taken = lease.streams.emplace_back();
    taken.set_id(store.IdOf(stream));
    taken.set_end(stream.ring.end());
    taken.set_sequence(owner.sequence);
    taken.set_continued(continued);
  }
  return lease;
}

absl::StatusOr<std::vector<Store::Placement>> PlaceChunk(const Store& store, const Lease& lease,
                                                         const Chunk& chunk) {
  std::vector<Store::Placement> placements;
  placements.reserve(chunk.runs.size());
  int64_t row = 0;
  for (const Chunk::Run& run : chunk.runs) {
    Stream* stream = store.FindById(lease.streams[run.stream].id());
    if (stream == nullptr) return Error(Reason::kDropped, "a stream of this writer was dropped");
    if (stream->owner.writer_id != lease.writer_id) return Fenced(*stream);
    const bool is_repeat = chunk.sequence != 0 && chunk.sequence <= stream->owner.sequence;
    if (!is_repeat && run.count > 0) placements.push_back({stream, row, run.count});
    row += run.count;
  }
  return placements;
}

std::vector<Stream*> StreamsToReclaim(const Store& store, const Claim& claim) {
  const auto is_new = [&](const std::string& name) { return store.Find(name) == nullptr; };
  if (store.stream_count() + std::ranges::count_if(claim.streams, is_new) <= kMaxStreams) return {};
  const absl::flat_hash_set<absl::string_view> claimed(claim.streams.begin(), claim.streams.end());
  std::vector<Stream*> streams = store.Streams();
  std::erase_if(streams, [&](const Stream* stream) {
    return stream->ring.size() > 0 || stream->ring.end() == 0 || claimed.contains(stream->name);
  });
  return streams;
}

bool HoldsAlready(const Store& store, const Claim& claim) {
  return std::ranges::all_of(claim.streams, [&](const std::string& name) {
    const Stream* stream = store.Find(name);
    return stream != nullptr && stream->owner.writer_id == claim.writer_id &&
           !stream->owner.closed && (claim.epoch == 0 || claim.epoch == stream->owner.epoch);
  });
}

std::vector<Stream*> StreamsOf(const Store& store, const Lease& lease) {
  std::vector<Stream*> streams;
  for (const v1::WriteResponse::Stream& taken : lease.streams) {
    Stream* stream = store.FindById(taken.id());
    if (stream != nullptr && stream->owner.writer_id == lease.writer_id) streams.push_back(stream);
  }
  return streams;
}

}  // namespace replayring
