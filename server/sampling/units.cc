#include "server/sampling/units.h"

namespace replayring {

template <typename Change>
void Units::Update(size_t slot, Change change) {
  Stream& stream = streams_[slot];
  size_ -= stream.firsts.size();
  bytes_ -= stream.firsts.bytes() + stream.lasts.bytes();
  change(stream);
  size_ += stream.firsts.size();
  bytes_ += stream.firsts.bytes() + stream.lasts.bytes();
}

Range Units::At(size_t slot, int64_t first) const {
  return {first, length_ ? first + *length_ : streams_[slot].lasts.From(first).value_or(first) + 1};
}

bool Units::BeginsAt(size_t slot, int64_t position) const {
  return open(slot).start == position || firsts(slot).Contains(position);
}

void Units::Reset(size_t slot, int64_t end, bool in_mid_episode) {
  if (slot >= streams_.size()) streams_.resize(slot + 1);
  Update(slot, [&](Stream& stream) { stream = {end, {in_mid_episode ? end - 1 : end, end}}; });
}

void Units::Extend(size_t slot, int64_t count) {
  streams_[slot].open.stop += count;
  if (!length_) return;
  Update(slot, [length = *length_](Stream& stream) {
    for (; stream.open.size() >= length; stream.open.start += length) {
      if (stream.open.start >= stream.oldest) stream.firsts.Add(stream.open.start);
    }
  });
}

bool Units::Finish(size_t slot) {
  const Range episode = open(slot);
  Cut(slot);
  if (episode.start < streams_[slot].oldest) return false;
  Update(slot, [&](Stream& stream) {
    stream.firsts.Add(episode.start);
    stream.lasts.Add(episode.stop - 1);
  });
  return true;
}

void Units::EvictBefore(size_t slot, int64_t position) {
  Update(slot, [&](Stream& stream) {
    stream.oldest = position;
    stream.firsts.DropBefore(position);
    stream.lasts.DropBefore(position);
  });
}

void Units::Save(size_t slot, disk::Checkpoint::Stream& saved) const {
  const Stream& stream = streams_[slot];
  saved.set_unit_start(stream.open.start);
  if (stream.firsts.size() == 0) return;
  stream.firsts.Save(*saved.mutable_unit_firsts());
  if (!length_) stream.lasts.Save(*saved.mutable_episode_lasts());
}

void Units::Restore(size_t slot, Range held, const disk::Checkpoint::Stream& saved) {
  Update(slot, [&](Stream& stream) {
    stream = {held.start,
              {saved.unit_start(), held.stop},
              PositionSet(saved.unit_firsts()),
              PositionSet(saved.episode_lasts())};
  });
}

}  // namespace replayring
