#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "replayring/v1/service.pb.h"
#include "server/records/chunk.h"
#include "server/records/stream.h"
#include "server/sampling/streaming_slice_sampler.h"
#include "server/storage/arrival_queue.h"

namespace replayring {

// The records of a table. It keeps the rings and the sampler in step, and evicts. It holds no
// lock: Table does.
class Store {
 public:
  // Rows of a chunk that go to one stream.
  struct Placement {
    Stream* stream;
    int64_t first_row;
    int64_t count;
  };

  // What a checkpoint keeps of the store itself.
  struct Numbering {
    // A stream's id, which is its part of a handle, is this plus its serial.
    uint64_t first_id = 0;
    uint64_t next_serial = 0;
    int64_t arrivals = 0;
  };

  Store(const v1::TableOptions& options, BlockPool& pool, uint64_t first_id);

  // Null until it is set, once.
  const std::shared_ptr<const TableSchema>& schema() const { return schema_; }
  void SetSchema(std::shared_ptr<const TableSchema> schema) { schema_ = std::move(schema); }

  int64_t size() const { return size_; }
  int64_t bytes() const;
  size_t stream_count() const { return by_serial_.size(); }
  BlockPool& pool() { return pool_; }
  StreamingSliceSampler& sampler() { return sampler_; }
  const StreamingSliceSampler& sampler() const { return sampler_; }

  // Null if there is no such stream. A stream stays where it is until it is removed.
  Stream* Find(absl::string_view name) const;
  Stream* FindBySerial(uint64_t serial) const;
  Stream* FindById(uint64_t id) const { return FindBySerial(id - numbering_.first_id); }
  const Stream& AtSlot(size_t slot) const { return *slots_[slot]; }
  uint64_t IdOf(const Stream& stream) const { return numbering_.first_id + stream.serial; }
  std::vector<Stream*> Streams() const;
  // Only recovery gives a serial.
  Stream& Add(const std::string& name, std::optional<uint64_t> serial = {});
  void Remove(Stream& stream);
  void LeaveGap(Stream& stream);
  // NO_ROOM unless the memory limit allows this many more streams.
  absl::Status CheckRoomForStreams(size_t count) const;

  // The two steps of a write, with the copies made between them: see Ring. If the first fails,
  // nothing has changed.
  absl::Status Stage(const Chunk& chunk, std::span<const Placement> placements,
                     DeferredCopies& copies);
  void Commit(const Chunk& chunk, std::span<const Placement> placements);

  // Evicts the table's oldest records until it is within its limits.
  void Trim();
  void Clear();

  // One tensor for each of `fields`. If `pad_to` is not 0, a shorter slice repeats its last record.
  // More than one record must be within the limit of a batch.
  absl::StatusOr<std::vector<Tensor>> Gather(std::span<const size_t> fields,
                                             std::span<const Slice> slices, int64_t pad_to) const;
  v1::Slices Describe(const Choice& choice) const;

  // Gives each placement's rows of `sources` to the records from its position, in `fields`.
  struct Target {
    Placement placement;
    int64_t position;
  };
  absl::Status Overwrite(std::span<const size_t> fields, std::span<const ColumnSource> sources,
                         std::span<const Target> targets);

  void SetWeight(Stream& stream, int64_t position, double weight);

  enum class Mode : uint8_t {
    kMemoryOnly,
    // Updates are noted in each stream's `changes` and in `changed_fields`.
    kJournaled,
    // max_bytes evicts no text: the log says what it did.
    kRecovering,
  };
  void SetMode(Mode mode) { mode_ = mode; }
  // The streams from which max_bytes has evicted text since the last time. Call it after a Commit.
  std::vector<Stream*> TakeEvictedByText();
  // Those of the records that are held.
  size_t TextBytes(const Stream& stream, Range records) const;
  std::set<size_t>& changed_fields() { return changed_fields_; }
  Numbering& numbering() { return numbering_; }
  ArrivalQueue& ages() { return ages_; }
  // Makes a new stream hold records, whose values are to be overwritten.
  absl::Status Reserve(Stream& stream, Range held);
  void Evict(Stream& stream, int64_t position);

 private:
  bool EvictsByText() const { return options_.has_max_bytes() && schema_->stored.has_text(); }
  size_t BytesPerStream() const;
  void ChargeIndexes();
  int64_t RoomToGrow(const Stream& stream) const;
  void CommitRows(const Chunk& chunk, const Placement& rows);
  int64_t Excess() const;

  const v1::TableOptions& options_;
  BlockPool& pool_;
  std::shared_ptr<const TableSchema> schema_;
  Numbering numbering_;
  std::vector<std::unique_ptr<Stream>> slots_;
  std::vector<size_t> free_slots_;
  absl::flat_hash_map<std::string, Stream*> by_name_;
  absl::flat_hash_map<uint64_t, Stream*> by_serial_;
  StreamingSliceSampler sampler_;
  // Every record, oldest first, if the table as a whole has a limit.
  ArrivalQueue ages_{1};
  int64_t size_ = 0;
  size_t text_bytes_ = 0;
  Charge index_charge_;
  Mode mode_ = Mode::kMemoryOnly;
  std::set<size_t> evicted_by_text_;
  std::set<size_t> changed_fields_;
};

}  // namespace replayring
