#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "replayring/disk/format.pb.h"
#include "server/records/chunk.h"
#include "server/records/default_columns.h"
#include "server/records/former_owners.h"
#include "server/records/record_observer.h"
#include "server/records/stream_index.h"
#include "server/storage/arrival_queue.h"

namespace replayring {

class Overwrite;

// The records of a table. It keeps the rings and decides what is evicted. It knows nothing of
// sampling, and tells its observers what happens. It holds no lock: Table does.
class RecordStore {
 public:
  enum class Mode : uint8_t {
    kMemoryOnly,
    // Updates are noted for the next checkpoint, and evictions of text for the journal.
    kJournaled,
    // max_bytes evicts no text: the log says what it did.
    kRecovering,
  };

  RecordStore(std::shared_ptr<const Definition> definition, BlockPool& pool, uint64_t first_id);

  // It is told nothing of the records that are held already.
  void AddObserver(RecordObserver& observer) { observers_.push_back(&observer); }
  void RemoveObserver(RecordObserver& observer) { std::erase(observers_, &observer); }
  void SetMode(Mode mode) { mode_ = mode; }
  bool is_journaled() const { return mode_ == Mode::kJournaled; }

  const std::shared_ptr<const Definition>& definition() const { return definition_; }
  const v1::TableOptions& options() const { return definition_->options(); }
  // Null until the table has one.
  const std::shared_ptr<const TableSchema>& schema() const { return definition_->schema; }
  // The columns that the store lacks for a definition which follows its own, if any.
  std::optional<DefaultColumns> ColumnsFor(const Definition& next) const;
  // Takes these columns, and evicts down to the new limits. No records may be staged.
  void Redefine(std::shared_ptr<const Definition> next, std::optional<DefaultColumns> columns);

  int64_t size() const { return size_; }
  int64_t bytes() const;
  // The records that it has ever received.
  int64_t arrivals() const { return arrivals_; }
  // The mean of those that are held, or what the schema says if there are none.
  size_t record_bytes() const {
    return size_ > 0 ? bytes() / size_ : schema()->stored.record_bytes();
  }
  const StreamIndex& streams() const { return streams_; }
  const FormerOwners& former_owners() const { return former_owners_; }
  MemoryBudget& budget() const { return pool_.budget(); }

  // NO_ROOM unless the memory limit allows this many more streams.
  absl::Status CheckRoomForStreams(size_t count) const;
  Stream& Add(const std::string& name, uint64_t serial);
  void LeaveGap(Stream& stream);
  void Renumber(uint64_t first_id) { streams_.Renumber(first_id); }

  // The two steps of a write, with the copies made between them: see Ring. If the first fails,
  // nothing has changed.
  absl::Status Stage(const Chunk& chunk, std::span<const Placement> placements,
                     DeferredCopies& copies);
  void Commit(const Chunk& chunk, std::span<const Placement> placements);
  // In place of the second.
  void Abandon(std::span<const Placement> placements);

  void Evict(Stream& stream, int64_t position);
  // For an eviction that a replay of the events would not repeat. The journal has to be told.
  void EvictAndNote(Stream& stream, int64_t position);
  // For a table that has records, and a limit on all of them.
  Stream& StreamOfOldest() const;
  // Evicts the table's oldest records until it is within its limits, unless a view blocks writes.
  void Trim();
  // The streams that have lost records since the last time, in a way that a replay of the events
  // would not repeat.
  std::vector<Stream*> TakeUnloggedEvictions();

  // Freeing many blocks takes long, so these two leave that to whoever calls TakeDiscarded.
  void Remove(Stream& stream);
  void Clear();
  std::vector<std::vector<Column>> TakeDiscarded() { return std::exchange(discarded_, {}); }

  // Finishes the part of an update in progress that lies within the slices. Call it before reading.
  void CatchUp(std::span<const Slice> slices);

  // All but the records' values. `table` gets one message for each stream, in order of slot.
  void Save(disk::Checkpoint::Table& table) const;
  // The store, which has its schema, then holds records whose values are to be overwritten.
  absl::Status Restore(const disk::Checkpoint::Table& table);
  // Brings the count of the indexes' memory up to date, after an observer has changed by itself.
  void ChargeIndexes();
  // The fields that have been updated since the last checkpoint took these.
  std::set<size_t>& updated_fields() { return updated_fields_; }

 private:
  friend class Overwrite;
  friend class Shrinking;

  bool EvictsByText() const {
    return options().has_max_bytes() && schema() != nullptr && schema()->stored.has_text();
  }
  size_t BytesPerStream() const;
  int64_t RoomToGrow(const Stream& stream) const;
  void CommitRows(const Chunk& chunk, const Placement& rows);
  // With `added` bytes more in each record.
  int64_t ExcessOver(const v1::TableOptions& limits, size_t added = 0) const;
  // For records whose true order is not known: by their distance from their stream's newest.
  ArrivalQueue GuessEvictionOrder() const;
  void Empty(Stream& stream);

  std::shared_ptr<const Definition> definition_;
  BlockPool& pool_;
  std::vector<RecordObserver*> observers_;
  StreamIndex streams_;
  FormerOwners former_owners_;
  // Every record, oldest first, if the table as a whole has a limit.
  ArrivalQueue eviction_order_{1};
  int64_t arrivals_ = 0;
  int64_t size_ = 0;
  size_t text_bytes_ = 0;
  Charge index_charge_;
  Mode mode_ = Mode::kMemoryOnly;
  std::set<size_t> unlogged_evictions_;
  std::set<size_t> updated_fields_;
  std::vector<std::vector<Column>> discarded_;
  Overwrite* overwrite_in_progress_ = nullptr;
};

}  // namespace replayring
