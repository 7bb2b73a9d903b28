#include "server/sampling/selectors/selector.h"

#include <utility>

namespace replayring {

void Selector::Reset(size_t slot, int64_t end) {
  const TrajectoryIndex empty(counted_, end);
  if (slot >= trajectories_.size()) {
    trajectories_.resize(slot + 1, empty);
    stream_bytes_.resize(slot + 1);
  }
  trajectories_[slot] = TrajectoryIndex(empty);
  OnReset(slot, end);
}

void Selector::Extend(size_t slot, int64_t count) {
  const Range before = trajectories_[slot].open();
  trajectories_[slot].Extend(count);
  OnExtend(slot, before, trajectories_[slot].open());
}

void Selector::AddEpisode(size_t slot, Range episode) {
  trajectories_[slot].SkipTo(episode.start);
  Extend(slot, episode.size());
}

void Selector::EvictBefore(size_t slot, int64_t position) {
  OnEvict(slot, position, trajectories_[slot].EvictBefore(position));
}

void Selector::Uncut(size_t slot, int64_t oldest) {
  trajectories_[slot] = TrajectoryIndex(counted_, oldest);
  OnUncut(slot);
}

void Selector::Refresh(size_t slot) {
  const size_t bytes = trajectories_[slot].size() * kBytesPerEntry + BytesOf(slot);
  bytes_ += bytes - std::exchange(stream_bytes_[slot], bytes);
  weights_.Set(slot, Weigh(slot));
}

}  // namespace replayring
