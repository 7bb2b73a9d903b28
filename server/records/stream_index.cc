#include "server/records/stream_index.h"

#include <algorithm>
#include <set>
#include <utility>

namespace replayring {

Stream* StreamIndex::Find(absl::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

Stream* StreamIndex::FindBySerial(uint64_t serial) const {
  const auto found = by_serial_.find(serial);
  return found == by_serial_.end() ? nullptr : found->second;
}

std::vector<Stream*> StreamIndex::All() const {
  std::vector<Stream*> streams;
  for (const std::unique_ptr<Stream>& stream : slots_) {
    if (stream != nullptr) streams.push_back(stream.get());
  }
  return streams;
}

Stream& StreamIndex::Add(const std::string& name, uint64_t serial) {
  if (free_slots_.empty()) {
    free_slots_.push_back(slots_.size());
    slots_.emplace_back();
  }
  const size_t slot = free_slots_.back();
  free_slots_.pop_back();
  slots_[slot] = std::make_unique<Stream>(Stream{.name = name, .serial = serial, .slot = slot});
  next_serial_ = std::max(next_serial_, serial + 1);
  return *(by_name_[name] = by_serial_[serial] = slots_[slot].get());
}

void StreamIndex::Remove(const Stream& stream) {
  by_name_.erase(stream.name);
  by_serial_.erase(stream.serial);
  free_slots_.push_back(stream.slot);
  slots_[free_slots_.back()].reset();
}

void StreamIndex::Restore(uint64_t next_serial, size_t streams, std::vector<size_t> free_slots) {
  next_serial_ = next_serial;
  slots_.resize(streams + free_slots.size());
  const std::set<size_t> stay_free(free_slots.begin(), free_slots.end());
  free_slots_ = std::move(free_slots);
  for (size_t slot = slots_.size(); slot-- > 0;) {
    if (!stay_free.contains(slot)) free_slots_.push_back(slot);
  }
}

}  // namespace replayring
