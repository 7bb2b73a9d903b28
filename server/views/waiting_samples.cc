#include "server/views/waiting_samples.h"

#include <algorithm>

namespace replayring {

WaitingSamples::Obstacle WaitingSamples::ObstacleInView(const SampleNeed& need) const {
  if (need.fresh && !pacer_.AdmitsSample()) return Obstacle::kPacing;
  const bool has_enough = sampler_.has_fallback() || (need.fresh && unpromised() >= need.slices);
  return has_enough ? Obstacle::kNone : Obstacle::kTooFewSlices;
}

const WaitingSamples::SampleEntry* WaitingSamples::FirstInLine() const {
  for (const SampleEntry& entry : samples_.entries()) {
    const auto& [need, dropped_before, obstacle] = entry.need;
    const bool may_never_be_served = ObstacleInView(need) == Obstacle::kTooFewSlices &&
                                     (need.slices > max_windows_() || dropped() > dropped_before);
    if (need.fresh && need.takes && !may_never_be_served) return &entry;
  }
  return nullptr;
}

WaitingSamples::Obstacle WaitingSamples::ObstacleTo(const SampleNeed& need, const Waiter* waiter,
                                                    const SampleEntry* first) const {
  if (need.epoch && sampler_.epoch() != nullptr && sampler_.epoch()->IsOver(*need.epoch)) {
    return Obstacle::kNone;
  }
  const Obstacle own = ObstacleInView(need);
  if (own != Obstacle::kNone || !need.fresh || first == nullptr || first->waiter.get() == waiter)
    return own;
  return ObstacleInView(first->need.need) == Obstacle::kNone ? Obstacle::kEarlierCallLeaving
                                                             : Obstacle::kEarlierCall;
}

WaitingSamples::Obstacle WaitingSamples::Admit(const SampleNeed& need,
                                               const std::shared_ptr<Waiter>& waiter) {
  const Obstacle obstacle = ObstacleTo(need, waiter.get(), FirstInLine());
  if (obstacle == Obstacle::kNone) {
    samples_.Unpark(waiter.get());
  } else {
    const auto parked = std::ranges::find(samples_.entries(), waiter, &SampleEntry::waiter);
    const bool is_new = parked == samples_.entries().end();
    samples_.Park(waiter, {need, is_new ? dropped() : parked->need.dropped_before, obstacle});
  }
  time_.SetRunning(!samples_.empty());
  return obstacle;
}

// A call that was told to wait a moment is also woken when that turns into a real wait, which it
// may have to report or give up on.
void WaitingSamples::WakeAdmitted() {
  if (samples_.empty()) return;
  const SampleEntry* first = FirstInLine();
  for (SampleEntry& entry : samples_.entries()) {
    const Obstacle obstacle = ObstacleTo(entry.need.need, entry.waiter.get(), first);
    const bool was_brief = entry.need.obstacle == Obstacle::kEarlierCallLeaving;
    if (obstacle == Obstacle::kNone || (was_brief && obstacle != entry.need.obstacle)) entry.Wake();
  }
}

void WaitingSamples::Unpark(const Waiter* waiter) {
  if (!samples_.Unpark(waiter)) return;
  time_.SetRunning(!samples_.empty());
  WakeAdmitted();
}

void WaitingSamples::AddStats(v1::TableStats& stats) const {
  stats.set_waiting_samplers(static_cast<int64_t>(samples_.size()));
  stats.set_sampler_wait_seconds(time_.Seconds());
}

}  // namespace replayring
