#include "server/sampling/leases.h"

#include "common/base/limits.h"

namespace replayring {

size_t Leases::index_bytes() const {
  constexpr size_t kBytesPerLease = 112;
  constexpr size_t kBytesPerRun = 24;
  return open_.size() * kBytesPerLease + units_ * sizeof(Slice) +
         acknowledged_.size() * kBytesPerRun;
}

uint64_t Leases::Open(std::vector<Slice> units, int64_t deadline) {
  const size_t served = units.size();
  Put(next_, {std::move(units), served, deadline});
  return next_++;
}

void Leases::Put(uint64_t number, Lease lease) {
  Close(number);
  units_ += lease.units.size();
  due_.insert({lease.deadline, number});
  open_[number] = std::move(lease);
}

const Leases::Lease* Leases::Find(uint64_t number) const {
  const auto found = open_.find(number);
  return found != open_.end() ? &found->second : nullptr;
}

void Leases::Renew(uint64_t number, int64_t deadline) {
  due_.erase({std::exchange(open_.at(number).deadline, deadline), number});
  due_.insert({deadline, number});
}

std::vector<Slice> Leases::Close(uint64_t number) {
  auto closed = open_.extract(number);
  if (closed.empty()) return {};
  due_.erase({closed.mapped().deadline, number});
  units_ -= closed.mapped().units.size();
  return std::move(closed.mapped().units);
}

void Leases::NoteAcknowledged(uint64_t number) {
  if (WasAcknowledged(number)) return;
  const auto later = acknowledged_.extract(number + 1);
  const uint64_t stop = later.empty() ? number + 1 : later.mapped();
  const auto next = acknowledged_.upper_bound(number);
  const bool extends = next != acknowledged_.begin() && std::prev(next)->second == number;
  (extends ? std::prev(next)->second : acknowledged_[number]) = stop;
  if (acknowledged_.size() > kMaxLeases) acknowledged_.erase(acknowledged_.begin());
}

bool Leases::WasAcknowledged(uint64_t number) const {
  const auto next = acknowledged_.upper_bound(number);
  return next != acknowledged_.begin() && number < std::prev(next)->second;
}

void Leases::Save(disk::Checkpoint::Queue& saved) const {
  saved.set_series(series_);
  saved.set_next_lease(next_);
  for (const auto& [start, stop] : acknowledged_) {
    saved.add_acknowledged(start);
    saved.add_acknowledged(stop);
  }
  for (const auto& [number, lease] : open_) {
    saved.add_open(number);
    saved.add_open(lease.served);
  }
}

void Leases::Restore(const disk::Checkpoint::Queue& saved) {
  series_ = saved.series();
  next_ = saved.next_lease();
  for (int i = 0; i + 1 < saved.acknowledged_size(); i += 2)
    acknowledged_[saved.acknowledged(i)] = saved.acknowledged(i + 1);
  for (int i = 0; i + 1 < saved.open_size(); i += 2)
    Put(saved.open(i), {.served = saved.open(i + 1)});
}

void Leases::Resume(absl::btree_map<uint64_t, std::vector<Slice>> units, int64_t deadline) {
  for (const auto& [number, lease] : open_) units.try_emplace(number);
  for (auto& [number, slices] : units) {
    const Lease* restored = Find(number);
    Put(number, {std::move(slices), restored != nullptr ? restored->served : 0, deadline});
  }
}

}  // namespace replayring
