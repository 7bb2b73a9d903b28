#include "server/table/waiting_calls.h"

#include <algorithm>

namespace replayring {

WaitingCalls::Obstacle WaitingCalls::ObstacleInView(const SampleNeed& need) const {
  if (need.fresh && !pacer_.AdmitsSample()) return Obstacle::kPacing;
  const bool has_enough =
      sampler_.has_fallback() || (need.fresh && sampler_.fresh().size() - promised_ >= need.slices);
  return has_enough ? Obstacle::kNone : Obstacle::kTooFewSlices;
}

bool WaitingCalls::AdmitsAnyWrite() const {
  // Holding back writes while nothing can be sampled would block both sides for good.
  return pacer_.AdmitsWrite() || !sampler_.has_fallback();
}

const WaitingCalls::SampleEntry* WaitingCalls::FirstInLine() const {
  for (const SampleEntry& entry : samples_.entries()) {
    const auto& [need, dropped_before, obstacle] = entry.need;
    const bool may_never_be_served =
        ObstacleInView(need) == Obstacle::kTooFewSlices &&
        (need.slices > max_windows_() || sampler_.fresh().dropped() > dropped_before);
    if (need.fresh && need.takes && !may_never_be_served) return &entry;
  }
  return nullptr;
}

WaitingCalls::Obstacle WaitingCalls::ObstacleTo(const SampleNeed& need, const Waiter* waiter,
                                                const SampleEntry* first) const {
  const Obstacle own = ObstacleInView(need);
  if (own != Obstacle::kNone || !need.fresh || first == nullptr || first->waiter.get() == waiter)
    return own;
  return ObstacleInView(first->need.need) == Obstacle::kNone ? Obstacle::kEarlierCallLeaving
                                                             : Obstacle::kEarlierCall;
}

WaitingCalls::Obstacle WaitingCalls::AdmitSample(const SampleNeed& need,
                                                 const std::shared_ptr<Waiter>& waiter) {
  const Obstacle obstacle = ObstacleTo(need, waiter.get(), FirstInLine());
  if (obstacle == Obstacle::kNone) {
    samples_.Unpark(waiter.get());
  } else {
    const auto parked = std::ranges::find(samples_.entries(), waiter, &SampleEntry::waiter);
    const bool is_new = parked == samples_.entries().end();
    samples_.Park(waiter, {need, is_new ? sampler_.fresh().dropped() : parked->need.dropped_before,
                           obstacle});
  }
  KeepTime();
  return obstacle;
}

WaitingCalls::Obstacle WaitingCalls::AdmitWrite(const std::shared_ptr<Waiter>& waiter) {
  const Obstacle obstacle = !AdmitsAnyWrite()                       ? Obstacle::kPacing
                            : writes_.HasOthersBefore(waiter.get()) ? Obstacle::kEarlierCallLeaving
                                                                    : Obstacle::kNone;
  obstacle == Obstacle::kNone ? void(writes_.Unpark(waiter.get())) : writes_.Park(waiter, obstacle);
  KeepTime();
  return obstacle;
}

// A call that was told to wait a moment is also woken when that turns into a real wait, which it
// may have to report or give up on.
void WaitingCalls::WakeAdmitted() {
  if (AdmitsAnyWrite()) {
    writes_.WakeFirst();
  } else {
    for (auto& entry : writes_.entries()) {
      if (entry.need == Obstacle::kEarlierCallLeaving) entry.Wake();
    }
  }
  const SampleEntry* first = FirstInLine();
  for (SampleEntry& entry : samples_.entries()) {
    const Obstacle obstacle = ObstacleTo(entry.need.need, entry.waiter.get(), first);
    const bool was_brief = entry.need.obstacle == Obstacle::kEarlierCallLeaving;
    if (obstacle == Obstacle::kNone || (was_brief && obstacle != entry.need.obstacle)) entry.Wake();
  }
}

void WaitingCalls::WakeAll() {
  samples_.WakeAll();
  writes_.WakeAll();
}

void WaitingCalls::Unpark(const Waiter* waiter) {
  samples_.Unpark(waiter);
  writes_.Unpark(waiter);
  KeepTime();
  WakeAdmitted();
}

void WaitingCalls::KeepTime() {
  const auto update = [&](Stopwatch& watch, bool is_empty) {
    if (is_empty == !watch.started) return;
    const int64_t now = now_micros_();
    watch.micros += std::max<int64_t>(now - watch.started.value_or(now), 0);
    watch.started = is_empty ? std::nullopt : std::optional(now);
  };
  update(sample_time_, samples_.empty());
  update(write_time_, writes_.empty());
}

void WaitingCalls::AddStats(v1::TableStats& stats) const {
  const auto seconds = [&](const Stopwatch& watch) {
    const int64_t running =
        watch.started ? std::max<int64_t>(now_micros_() - *watch.started, 0) : 0;
    return static_cast<double>(watch.micros + running) / 1e6;
  };
  stats.set_waiting_samplers(static_cast<int64_t>(samples_.size()));
  stats.set_waiting_writers(static_cast<int64_t>(writes_.size()));
  stats.set_sampler_wait_seconds(seconds(sample_time_));
  stats.set_writer_wait_seconds(seconds(write_time_));
}

}  // namespace replayring
