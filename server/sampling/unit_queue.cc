#include "server/sampling/unit_queue.h"

#include <algorithm>
#include <limits>

namespace replayring {
namespace {

constexpr int64_t kPastAll = std::numeric_limits<int64_t>::max();

}  // namespace

void UnitQueue::Follow(UnitQueue* before) {
  if (before == before_) return;
  if (before_ != nullptr) std::erase(before_->followers_, this);
  before_ = before;
  if (before == nullptr) {
    for (auto& entry : unsettled_) {
      if (entry.second.state == disk::UNIT_STATE_AWAITED) Move(entry, disk::UNIT_STATE_QUEUED);
    }
    return;
  }
  before->followers_.push_back(this);
  for (const auto& entry : before->unsettled_)
    Add(SliceOf(entry), entry.second.rank, disk::UNIT_STATE_AWAITED);
  for (const auto& entry : before->settled_) {
    if (entry.second.state == disk::UNIT_STATE_FINISHED) Add(SliceOf(entry), entry.second.rank);
  }
}

size_t UnitQueue::index_bytes() const {
  // A tree's nodes are about three quarters full.
  return ((unsettled_.size() + settled_.size()) * sizeof(Units::value_type) +
          order_.size() * sizeof(Turn)) *
         4 / 3;
}

std::optional<int64_t> UnitQueue::FirstUnsettled(size_t slot) const {
  const auto first = unsettled_.lower_bound({slot, 0});
  if (first == unsettled_.end() || first->first.first != slot) return std::nullopt;
  return first->first.second;
}

bool UnitQueue::Overlaps(const Slice& records) const {
  return std::ranges::any_of(std::array{&unsettled_, &settled_}, [&](const Units* units) {
    const auto next = units->lower_bound({records.slot, records.records.stop});
    if (next == units->begin()) return false;
    const Slice last = SliceOf(*std::prev(next));
    return last.slot == records.slot && last.records.stop > records.records.start;
  });
}

const UnitQueue::Unit* UnitQueue::Find(const Slice& unit) const {
  const auto found = unsettled_.find(PlaceOf(unit));
  return found != unsettled_.end() ? &found->second : nullptr;
}

void UnitQueue::VisitQueued(absl::FunctionRef<bool(const Slice&)> visit) const {
  for (const auto& [is_new, rank, place] : order_) {
    if (!visit(SliceOf(*unsettled_.find(place)))) return;
  }
}

void UnitQueue::Count(const Units::value_type& entry, int sign) {
  const auto& [place, unit] = entry;
  counts_[unit.state] += sign;
  if (unit.state != disk::UNIT_STATE_QUEUED) return;
  const Turn turn{unit.deliveries == 0, unit.rank, place};
  sign > 0 ? void(order_.insert(turn)) : void(order_.erase(turn));
}

void UnitQueue::Move(Units::value_type& entry, State state) {
  Count(entry, -1);
  entry.second.state = state;
  Count(entry, 1);
}

void UnitQueue::Add(const Slice& unit, int64_t rank, State state) {
  if (settled_.contains(PlaceOf(unit))) return;
  const auto [entry, is_new] =
      unsettled_.try_emplace(PlaceOf(unit), Unit{unit.records.stop, rank, 0, state});
  if (!is_new) return;
  Count(*entry, 1);
  for (UnitQueue* follower : followers_) follower->Add(unit, rank, disk::UNIT_STATE_AWAITED);
}

int64_t UnitQueue::Lease(const Slice& unit, uint64_t lease) {
  auto& entry = *unsettled_.find(PlaceOf(unit));
  Move(entry, disk::UNIT_STATE_LEASED);
  entry.second.lease = lease;
  redelivered_ += entry.second.deliveries > 0 ? 1 : 0;
  return ++entry.second.deliveries;
}

void UnitQueue::PutBack(const Slice& unit, bool was_seen) {
  auto& entry = *unsettled_.find(PlaceOf(unit));
  entry.second.lease = 0;
  if (!was_seen && --entry.second.deliveries > 0) --redelivered_;
  Move(entry, disk::UNIT_STATE_QUEUED);
}

void UnitQueue::Settle(const Slice& unit, State state) {
  Add(unit, 0);
  const auto found = unsettled_.find(PlaceOf(unit));
  if (found == unsettled_.end()) return;
  Move(*found, state);
  settled_.insert(unsettled_.extract(found));
  ++progress_;
  for (UnitQueue* follower : followers_) {
    const auto awaited = follower->unsettled_.find(PlaceOf(unit));
    if (awaited == follower->unsettled_.end() || awaited->second.state != disk::UNIT_STATE_AWAITED)
      continue;
    state == disk::UNIT_STATE_FINISHED ? follower->Move(*awaited, disk::UNIT_STATE_QUEUED)
                                       : follower->Settle(unit, disk::UNIT_STATE_DROPPED);
  }
}

int64_t UnitQueue::Erase(size_t slot, int64_t position) {
  settled_.erase(settled_.lower_bound({slot, 0}), settled_.lower_bound({slot, position}));
  int64_t erased = 0;
  for (auto entry = unsettled_.lower_bound({slot, 0});
       entry != unsettled_.end() && entry->first < Place{slot, position};
       entry = unsettled_.erase(entry), ++erased)
    Count(*entry, -1);
  progress_ += erased;
  return erased;
}

void UnitQueue::EvictBefore(size_t slot, int64_t position) {
  counts_[disk::UNIT_STATE_DROPPED] += Erase(slot, position);
}

void UnitQueue::Reset(size_t slot) { Erase(slot, kPastAll); }

void UnitQueue::ForgetUnits() {
  for (const auto& entry : std::exchange(unsettled_, {})) Count(entry, -1);
  settled_.clear();
  ++progress_;
}

void UnitQueue::ForgetCounts() { RestoreTotals({}); }

void UnitQueue::SaveTotals(disk::Checkpoint::Queue& saved) const {
  saved.mutable_settled()->Add(counts_.begin() + disk::UNIT_STATE_FINISHED, counts_.end());
  saved.set_redelivered(redelivered_);
}

void UnitQueue::RestoreTotals(const disk::Checkpoint::Queue& saved) {
  for (int i = 0; i < disk::UnitState_ARRAYSIZE - disk::UNIT_STATE_FINISHED; ++i)
    counts_[disk::UNIT_STATE_FINISHED + i] = i < saved.settled_size() ? saved.settled(i) : 0;
  redelivered_ = saved.redelivered();
}

void UnitQueue::Save(size_t slot, disk::Checkpoint::Stream& saved) const {
  for (const Units* units : {&settled_, &unsettled_}) {
    const auto end = units->lower_bound({slot, kPastAll});
    for (auto entry = units->lower_bound({slot, 0}); entry != end; ++entry) {
      const int64_t start = entry->first.second;
      const auto& [stop, rank, deliveries, state, lease] = entry->second;
      const int64_t numbers[kNumbersPerUnit] = {
          start, stop - start, rank, deliveries, state, static_cast<int64_t>(lease)};
      saved.mutable_units()->Add(std::begin(numbers), std::end(numbers));
    }
  }
}

void UnitQueue::Restore(size_t slot, const disk::Checkpoint::Stream& saved) {
  for (int i = 0; i < saved.units_size(); i += kNumbersPerUnit) {
    const int64_t* numbers = saved.units().data() + i;
    const Units::value_type entry{
        {slot, numbers[0]},
        {numbers[0] + numbers[1], numbers[2], numbers[3], static_cast<State>(numbers[4]),
         static_cast<uint64_t>(numbers[5])}};
    if (entry.second.state >= disk::UNIT_STATE_FINISHED) {
      settled_.insert(entry);
    } else if (unsettled_.insert(entry).second) {
      Count(entry, 1);
    }
  }
}

absl::btree_map<uint64_t, std::vector<Slice>> UnitQueue::Leased() const {
  absl::btree_map<uint64_t, std::vector<Slice>> leased;
  for (const auto& entry : unsettled_) {
    if (entry.second.state == disk::UNIT_STATE_LEASED)
      leased[entry.second.lease].push_back(SliceOf(entry));
  }
  return leased;
}

}  // namespace replayring
