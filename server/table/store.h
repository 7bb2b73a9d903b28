#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "replayring/v1/service.pb.h"
#include "server/sampling/arrival_queue.h"
#include "server/sampling/streaming_slice_sampler.h"
#include "server/storage/ring.h"
#include "server/table/chunk.h"

namespace replayring {

// The writer that has a stream.
struct Owner {
  uint64_t writer_id = 0;
  uint64_t epoch = 0;
  // Of its last chunk that had records for the stream.
  uint64_t sequence = 0;
  bool closed = false;
};

struct Stream {
  std::string name;
  // Its part of a handle, which no other stream ever has.
  uint64_t id;
  // Its small number in the sampler, which is used again once it is dropped.
  size_t slot;
  Ring ring;
  Owner owner;
};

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

  // Stream ids count up from `first_id`.
  Store(const v1::TableOptions& options, BlockPool& pool, uint64_t first_id);

  // Null until it is set, once.
  const std::shared_ptr<const TableSchema>& schema() const { return schema_; }
  void SetSchema(std::shared_ptr<const TableSchema> schema) { schema_ = std::move(schema); }

  int64_t size() const { return size_; }
  int64_t bytes() const;
  size_t stream_count() const { return by_id_.size(); }
  BlockPool& pool() { return pool_; }
  StreamingSliceSampler& sampler() { return sampler_; }
  const StreamingSliceSampler& sampler() const { return sampler_; }

  // Null if there is no such stream. A stream stays where it is until it is removed.
  Stream* Find(absl::string_view name) const;
  Stream* FindById(uint64_t id) const;
  std::vector<Stream*> Streams() const;
  Stream& Add(const std::string& name);
  void Remove(Stream& stream);

  // The two steps of a write, with the copies made between them: see Ring. If the first fails,
  // nothing has changed.
  absl::Status Stage(const Chunk& chunk, std::span<const Placement> placements,
                     DeferredCopies& copies);
  void Commit(const Chunk& chunk, std::span<const Placement> placements);

  void Clear();

  // One tensor for each of `fields`. If `pad_to` is not 0, a shorter slice repeats its last record.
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

 private:
  int64_t RoomToGrow(const Stream& stream) const;
  void CommitRows(const Chunk& chunk, const Placement& rows);
  void Evict(Stream& stream, int64_t position);
  int64_t Excess() const;

  const v1::TableOptions& options_;
  BlockPool& pool_;
  std::shared_ptr<const TableSchema> schema_;
  uint64_t next_id_;
  std::vector<std::unique_ptr<Stream>> slots_;
  std::vector<size_t> free_slots_;
  absl::flat_hash_map<std::string, Stream*> by_name_;
  absl::flat_hash_map<uint64_t, Stream*> by_id_;
  StreamingSliceSampler sampler_;
  // Every record, oldest first, if the table as a whole has a limit.
  ArrivalQueue ages_{1};
  int64_t arrivals_ = 0;
  int64_t size_ = 0;
  size_t text_bytes_ = 0;
};

}  // namespace replayring
