#include "server/table/waiting_calls.h"

#include <algorithm>

namespace replayring {

WaitingCalls::Obstacle WaitingCalls::ObstacleTo(const SampleNeed& need) const {
  if (need.fresh && !pacer_.AdmitsSample()) return Obstacle::kPacing;
  const bool has_enough =
      sampler_.has_fallback() || (need.fresh && sampler_.fresh().size() - promised_ >= need.slices);
  return has_enough ? Obstacle::kNone : Obstacle::kTooFewSlices;
}

bool WaitingCalls::AdmitsAnyWrite() const {
  // Holding back writes while nothing can be sampled would block both sides for good.
  return pacer_.AdmitsWrite() || !sampler_.has_fallback();
}

const WaitList<SampleNeed>::Entry* WaitingCalls::FirstInLine() const {
  for (const auto& entry : samples_.entries()) {
    if (entry.need.fresh && entry.need.holds_its_place) return &entry;
  }
  return nullptr;
}

WaitingCalls::Obstacle WaitingCalls::AdmitSample(const SampleNeed& need,
                                                 const std::shared_ptr<Waiter>& waiter) {
  Obstacle obstacle = ObstacleTo(need);
  const auto* first = need.fresh && obstacle == Obstacle::kNone ? FirstInLine() : nullptr;
  if (first != nullptr && first->waiter != waiter) {
    const bool is_leaving = ObstacleTo(first->need) == Obstacle::kNone;
    obstacle = is_leaving ? Obstacle::kEarlierCallLeaving : Obstacle::kEarlierCall;
  }
  obstacle == Obstacle::kNone ? void(samples_.Unpark(waiter.get())) : samples_.Park(waiter, need);
  KeepTime();
  return obstacle;
}

WaitingCalls::Obstacle WaitingCalls::AdmitWrite(const std::shared_ptr<Waiter>& waiter) {
  const Obstacle obstacle = !AdmitsAnyWrite()                       ? Obstacle::kPacing
                            : writes_.HasOthersBefore(waiter.get()) ? Obstacle::kEarlierCallLeaving
                                                                    : Obstacle::kNone;
  obstacle == Obstacle::kNone ? void(writes_.Unpark(waiter.get())) : writes_.Park(waiter);
  KeepTime();
  return obstacle;
}

void WaitingCalls::WakeAdmitted() {
  if (!writes_.empty() && AdmitsAnyWrite()) writes_.WakeFirst();
  const auto* first = FirstInLine();
  for (auto& entry : samples_.entries()) {
    const bool is_next = first == nullptr || &entry == first || !entry.need.fresh;
    if (is_next && ObstacleTo(entry.need) == Obstacle::kNone) entry.Wake();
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
