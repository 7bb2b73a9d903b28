#include "server/records/fencing.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/base/limits.h"

namespace replayring {
namespace {

absl::Status Fenced(const std::string& stream) {
  return Error(Reason::kFenced, "stream ", Quote(stream), " has been opened by a newer writer");
}

absl::Status CheckStreamCount(size_t count) {
  if (count <= kMaxStreams) return absl::OkStatus();
  return Error(Reason::kTooMany, "the table would have ", count, " streams; the limit is ",
               kMaxStreams);
}

// Null if the name has never had one.
const Owner* LastOwnerOf(const RecordStore& store, const std::string& name) {
  const Stream* stream = store.streams().Find(name);
  return stream != nullptr ? &stream->owner : store.former_owners().Find(name);
}

uint64_t ChooseEpoch(const RecordStore& store, const Claim& claim, int64_t now_micros) {
  if (claim.epoch != 0) return claim.epoch;
  uint64_t highest = 0;
  bool has_all = true;
  for (const std::string& name : claim.streams) {
    const Owner* owner = LastOwnerOf(store, name);
    has_all = has_all && owner != nullptr && owner->writer_id == claim.writer_id;
    if (owner != nullptr) highest = std::max(highest, owner->epoch);
  }
  // A writer that has them all is repeating its first call, whose reply was lost.
  return has_all ? highest : std::max<uint64_t>(highest + 1, now_micros);
}

// Whether the writer's next record follows the stream's last without a gap.
bool Continues(const Owner& owner, const disk::Event::Open& open) {
  return owner.writer_id == open.writer_id() ||
         (open.resume() && open.claimed_epoch() == 0 && owner.closed);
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

std::vector<Stream*> StreamsToReclaim(const RecordStore& store, const Claim& claim,
                                      int64_t now_micros) {
  constexpr int64_t kGraceMicros = 60'000'000;
  const StreamIndex& streams = store.streams();
  const auto is_new = [&](const std::string& name) { return streams.Find(name) == nullptr; };
  if (streams.size() + std::ranges::count_if(claim.streams, is_new) <= kMaxStreams) return {};
  const absl::flat_hash_set<absl::string_view> claimed(claim.streams.begin(), claim.streams.end());
  std::vector<Stream*> empty = streams.All();
  std::erase_if(empty, [&](const Stream* stream) {
    // An epoch is about the time at which its writer began.
    const bool is_starting = stream->ring.end() == 0 && !stream->owner.closed &&
                             std::cmp_greater(stream->owner.epoch + kGraceMicros, now_micros);
    return stream->ring.size() > 0 || is_starting || claimed.contains(stream->name);
  });
  return empty;
}

absl::Status CheckNotFenced(const RecordStore& store, const std::vector<std::string>& names,
                            uint64_t writer_id, uint64_t epoch) {
  for (const std::string& name : names) {
    const Owner* owner = LastOwnerOf(store, name);
    if (owner != nullptr && owner->writer_id != writer_id && owner->epoch >= epoch)
      return Fenced(name);
  }
  return absl::OkStatus();
}

absl::StatusOr<disk::Event::Open> GrantClaim(const RecordStore& store, const Claim& claim,
                                             size_t reclaimed, int64_t now_micros) {
  if (claim.epoch != 0) {
    RR_RETURN_IF_ERROR(CheckNotFenced(store, claim.streams, claim.writer_id, claim.epoch));
  }
  disk::Event::Open open;
  size_t added = 0;
  for (const std::string& name : claim.streams) {
    const Stream* stream = store.streams().Find(name);
    open.add_names(name);
    open.add_streams(stream != nullptr ? stream->serial : store.streams().next_serial() + added++);
  }
  if (added > 0 && claim.admit_new_streams) RR_RETURN_IF_ERROR(claim.admit_new_streams());
  RR_RETURN_IF_ERROR(CheckStreamCount(store.streams().size() + added - reclaimed));
  RR_RETURN_IF_ERROR(store.CheckRoomForStreams(added - std::min(added, reclaimed)));
  open.set_writer_id(claim.writer_id);
  open.set_claimed_epoch(claim.epoch);
  open.set_epoch(ChooseEpoch(store, claim, now_micros));
  open.set_resume(claim.resume);
  return open;
}

Ownership OwnershipOf(const RecordStore& store, const disk::Event::Open& open) {
  Ownership ownership{open.writer_id(), open.epoch(), {open.names().begin(), open.names().end()}};
  for (const uint64_t serial : open.streams()) {
    v1::WriteResponse::Stream& taken = ownership.streams.emplace_back();
    taken.set_id(store.streams().first_id() + serial);
    const Stream* stream = store.streams().FindBySerial(serial);
    if (stream == nullptr) continue;
    taken.set_end(stream->ring.end());
    taken.set_continued(Continues(stream->owner, open));
    if (stream->owner.writer_id != open.writer_id()) continue;
    taken.set_sequence(stream->owner.sequence);
    taken.set_end(taken.end() - stream->owner.partial_records);
  }
  return ownership;
}

bool HoldsAlready(const RecordStore& store, const disk::Event::Open& open) {
  return std::ranges::all_of(open.streams(), [&](uint64_t serial) {
    const Stream* stream = store.streams().FindBySerial(serial);
    return stream != nullptr && stream->owner.writer_id == open.writer_id() &&
           !stream->owner.closed && stream->owner.epoch == open.epoch();
  });
}

void TakeStreams(RecordStore& store, const disk::Event::Open& open) {
  for (int i = 0; i < open.names_size(); ++i) {
    Stream* stream = store.streams().FindBySerial(open.streams(i));
    if (stream == nullptr) {
      // There is one only in a salvage, where the event that dropped it is lost.
      if (Stream* namesake = store.streams().Find(open.names(i))) store.Remove(*namesake);
      stream = &store.Add(open.names(i), open.streams(i));
    }
    Owner& owner = stream->owner;
    if (!Continues(owner, open)) store.LeaveGap(*stream);
    if (owner.writer_id != open.writer_id())
      owner = {.writer_id = open.writer_id(), .event = owner.event};
    owner.epoch = open.epoch();
    owner.closed = false;
  }
}

absl::StatusOr<std::vector<Placement>> PlaceChunk(const RecordStore& store,
                                                  const Ownership& ownership, const Chunk& chunk) {
  std::vector<Placement> placements;
  placements.reserve(chunk.runs.size());
  int64_t row = 0;
  // The rows so far of each stream that has some of the chunk's.
  absl::flat_hash_map<const Stream*, int64_t> passed;
  for (const Chunk::Run& run : chunk.runs) {
    Stream* stream = store.streams().FindById(ownership.streams[run.stream].id());
    if (stream == nullptr) return Error(Reason::kDropped, "a stream of this writer was dropped");
    if (stream->owner.writer_id != ownership.writer_id) return Fenced(stream->name);
    const Owner& owner = stream->owner;
    int64_t stored = chunk.sequence != 0 && chunk.sequence <= owner.sequence
                         ? run.count
                         : chunk.stored_rows - row;
    if (owner.partial_records > 0 && chunk.sequence == owner.sequence + 1) {
      stored = owner.partial_records - passed[stream];
      passed[stream] += run.count;
    }
    stored = std::max<int64_t>(stored, 0);
    if (stored < run.count) placements.push_back({stream, row + stored, run.count - stored});
    row += run.count;
  }
  return placements;
}

std::vector<Stream*> StreamsOf(const RecordStore& store, const Ownership& ownership) {
  std::vector<Stream*> streams;
  for (const v1::WriteResponse::Stream& taken : ownership.streams) {
    Stream* stream = store.streams().FindById(taken.id());
    if (stream != nullptr && stream->owner.writer_id == ownership.writer_id)
      streams.push_back(stream);
  }
  return streams;
}

}  // namespace replayring
