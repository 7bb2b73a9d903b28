#include "server/views/queue.h"

namespace replayring {

std::vector<Slice> Queue::StillLeased(uint64_t number, std::span<const Slice> served) const {
  std::vector<Slice> leased;
  for (const Slice& slice : served) {
    const UnitQueue::Unit* unit = units.Find(slice);
    if (unit != nullptr && unit->state == disk::UNIT_STATE_LEASED && unit->lease == number)
      leased.push_back(slice);
  }
  return leased;
}

void Queue::ForgetLeases(uint64_t series) {
  for (const auto& [number, slices] : units.Leased()) {
    for (const Slice& slice : slices) units.PutBack(slice, /*was_seen=*/true);
  }
  leases = Leases(series);
}

void Queue::AddStats(v1::TableStats::Queue& stats) const {
  stats.set_awaited(units.count(disk::UNIT_STATE_AWAITED));
  stats.set_leased(units.count(disk::UNIT_STATE_LEASED));
  stats.set_finished(units.count(disk::UNIT_STATE_FINISHED));
  stats.set_given_up(units.count(disk::UNIT_STATE_GIVEN_UP));
  stats.set_stale_dropped(units.count(disk::UNIT_STATE_STALE));
  stats.set_redelivered(units.redelivered());
}

}  // namespace replayring
