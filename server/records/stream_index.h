#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/records/stream.h"

namespace replayring {

// A table's streams, by name, by serial and by slot. A stream stays where it is until it is
// removed.
class StreamIndex {
 public:
  explicit StreamIndex(uint64_t first_id) : first_id_(first_id) {}

  size_t size() const { return by_serial_.size(); }
  // In order of slot.
  std::vector<Stream*> All() const;
  Stream& AtSlot(size_t slot) const { return *slots_[slot]; }
  size_t slot_count() const { return slots_.size(); }
  // Null if there is no such stream.
  Stream* FindBySlot(size_t slot) const { return slots_[slot].get(); }
  Stream* Find(absl::string_view name) const;
  Stream* FindBySerial(uint64_t serial) const;
  Stream* FindById(uint64_t id) const { return FindBySerial(id - first_id_); }

  // A stream's id, which is its part of a handle, is the first id plus its serial.
  uint64_t IdOf(const Stream& stream) const { return first_id_ + stream.serial; }
  uint64_t first_id() const { return first_id_; }
  // Makes all handles stale.
  void Renumber(uint64_t first_id) { first_id_ = first_id; }
  uint64_t next_serial() const { return next_serial_; }

  Stream& Add(const std::string& name, uint64_t serial);
  void Remove(const Stream& stream);

  // The next stream gets the last of these. A seed repeats its draws only if slots are the same.
  const std::vector<size_t>& free_slots() const { return free_slots_; }
  // For an empty index. The next `streams` to be added get the other slots, in rising order.
  void Restore(uint64_t next_serial, size_t streams, std::vector<size_t> free_slots);

 private:
  uint64_t first_id_;
  uint64_t next_serial_ = 0;
  std::vector<std::unique_ptr<Stream>> slots_;
  std::vector<size_t> free_slots_;
  absl::flat_hash_map<std::string, Stream*> by_name_;
  absl::flat_hash_map<uint64_t, Stream*> by_serial_;
};

}  // namespace replayring
