#pragma once

#include <cstdint>
#include <span>

#include "server/records/fencing.h"
#include "server/runtime/journal.h"

namespace replayring {

// Writes one table's events to the journal, and returns their numbers. Without a journal it admits
// everything, does nothing, and returns 0.
class Recorder {
 public:
  Recorder(Journal* journal, uint64_t table) : journal_(journal), table_(table) {}

  // The number of this event is the table's id.
  static uint64_t Created(Journal* journal, const std::string& name,
                          const v1::TableOptions& options);

  absl::Status AdmitChange() const;
  absl::Status AdmitRecords(size_t bytes, std::shared_ptr<Waiter> waiter) const;

  uint64_t GotSchema(const Schema& schema) const;
  uint64_t Opened(const Store& store, const Claim& claim, const Lease& lease) const;
  uint64_t Closed(std::span<Stream* const> streams) const;
  // The placements have just been committed, and that made max_bytes evict text from `evicted`.
  uint64_t Wrote(const Chunk& chunk, std::span<const Store::Placement> placements,
                 std::span<Stream* const> evicted) const;
  // An update made max_bytes evict from these streams.
  uint64_t Evicted(std::span<Stream* const> streams) const;
  uint64_t Cleared() const;
  uint64_t EndedStreams() const;
  uint64_t DroppedStream(const Stream& stream) const;
  uint64_t DroppedTable() const;

 private:
  // Calls fill(event, data) only if there is a journal.
  template <typename Fill>
  uint64_t Record(Fill fill) const;

  Journal* journal_;
  uint64_t table_;
};

}  // namespace replayring
