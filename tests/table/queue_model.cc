#include "tests/table/queue_model.h"

#include <algorithm>

namespace replayring {

int64_t QueueModel::Count(int view, disk::UnitState state) const {
  return std::ranges::count(units_, state, [&](const Unit& unit) { return unit.states[view]; });
}

bool QueueModel::Append(int stream, const Step& step) {
  for (Unit& unit : units_) {
    if (unit.stream != stream || unit.start != ends_[stream] - rules_.capacity) continue;
    if (rules_.blocks && !IsSettled(unit.states[1])) return false;
    for (disk::UnitState& state : unit.states) {
      if (!IsSettled(state)) state = disk::UNIT_STATE_DROPPED;
    }
  }
  ++ends_[stream];
  std::vector<Step>& steps = incomplete_[stream];
  steps.push_back(step);
  if (rules_.slice_len > 0 ? steps.size() < rules_.slice_len : !step.done) return true;
  Unit& unit =
      units_.emplace_back(Unit{stream, ends_[stream] - std::ssize(steps), {}, step.episode});
  for (const Step& record : std::exchange(steps, {})) {
    unit.values.push_back(record.value);
    unit.version = std::min(unit.version, record.episode);
  }
  return true;
}

void QueueModel::Settle(Unit& unit, int view, disk::UnitState state) {
  unit.states[view] = state;
  if (view == 0)
    unit.states[1] =
        state == disk::UNIT_STATE_FINISHED ? disk::UNIT_STATE_QUEUED : disk::UNIT_STATE_DROPPED;
}

std::optional<size_t> QueueModel::Sample(int view, size_t count, int64_t min_version) {
  std::vector<size_t> queued;
  for (size_t i = 0; i < units_.size(); ++i) {
    if (units_[i].states[view] == disk::UNIT_STATE_QUEUED) queued.push_back(i);
  }
  std::ranges::sort(queued, {},
                    [&](size_t i) { return std::pair(units_[i].deliveries[view] == 0, i); });
  Lease lease{view, {}, now_ + rules_.lease_micros};
  for (const size_t i : queued) {
    if (lease.units.size() == count) break;
    units_[i].version < min_version ? Settle(units_[i], view, disk::UNIT_STATE_STALE)
                                    : lease.units.push_back(i);
  }
  if (lease.units.size() < count) return std::nullopt;
  for (const size_t i : lease.units) {
    units_[i].states[view] = disk::UNIT_STATE_LEASED;
    ++units_[i].deliveries[view];
  }
  leases_.push_back(lease);
  return leases_.size() - 1;
}

bool QueueModel::Acknowledge(size_t index) {
  Lease& lease = leases_[index];
  if (!std::exchange(lease.is_open, false)) return lease.is_acknowledged;
  lease.is_acknowledged = true;
  for (const size_t i : lease.units) {
    if (units_[i].states[lease.view] == disk::UNIT_STATE_LEASED) {
      Settle(units_[i], lease.view, disk::UNIT_STATE_FINISHED);
    } else {
      lease.is_acknowledged = false;
    }
  }
  return lease.is_acknowledged;
}

bool QueueModel::Renew(size_t lease) {
  leases_[lease].deadline = now_ + rules_.lease_micros;
  return leases_[lease].is_open;
}

void QueueModel::Release(size_t index, bool was_seen) {
  Lease& lease = leases_[index];
  if (!std::exchange(lease.is_open, false)) return;
  for (const size_t i : lease.units) {
    Unit& unit = units_[i];
    if (unit.states[lease.view] != disk::UNIT_STATE_LEASED) continue;
    unit.states[lease.view] = disk::UNIT_STATE_QUEUED;
    if (!was_seen) {
      --unit.deliveries[lease.view];
    } else if (unit.deliveries[lease.view] == rules_.max_deliveries) {
      Settle(unit, lease.view, disk::UNIT_STATE_GIVEN_UP);
    }
  }
}

void QueueModel::Pass(int64_t micros) {
  now_ += micros;
  for (size_t i = 0; i < leases_.size(); ++i) {
    if (leases_[i].deadline <= now_) Release(i, /*was_seen=*/true);
  }
}

void QueueModel::RestartCleanly() {
  now_ = 0;
  for (size_t i = 0; i < leases_.size(); ++i) Renew(i);
}

}  // namespace replayring
