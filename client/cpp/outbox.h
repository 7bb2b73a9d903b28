#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/recycled_buffers.h"
#include "common/tensor/tensor.h"
#include "replayring/v1/service.pb.h"

namespace replayring::client {

// Consecutive rows of a write that go to one of the writer's streams.
struct Run {
  uint32_t stream;
  int64_t first;
  int64_t count;
};

// The columns of a write, from which any rows can be copied.
class Rows {
 public:
  explicit Rows(std::vector<Tensor> columns);

  // Each column has two parts in a chunk: its numbers or lengths, and its texts.
  size_t part_count() const { return 2 * columns_.size(); }
  size_t Measure(const Run& run) const;
  void Append(const Run& run, std::vector<std::string>& parts) const;
  // As the data of a whole chunk, which points into the columns.
  Rope Share(const Run& run) const;

 private:
  struct Column {
    Tensor tensor;
    int64_t row_elements;
    std::vector<Bytes> texts;

    Rope NumbersOf(const Run& run) const;
    std::span<const Bytes> TextsOf(const Run& run) const;
  };
  std::vector<Column> columns_;
};

// A writer's records, from Append until the daemon has confirmed them. It is not thread-safe.
class Outbox {
 public:
  static constexpr size_t kChunkBytes = size_t{1} << 20;
  static constexpr int64_t kChunkRecords = int64_t{1} << 15;

  struct Chunk {
    uint64_t sequence;
    int64_t records;
    size_t bytes;
    Rope message;
    // The request that gives its keys, which must have been sent before it.
    std::shared_ptr<const Rope> schema;
  };

  explicit Outbox(size_t max_bytes) : max_bytes_(max_bytes) {}

  size_t max_bytes() const { return max_bytes_; }
  int64_t max_unaccepted() const { return max_unaccepted_; }
  void LimitUnaccepted(int64_t records) { max_unaccepted_ = records; }
  bool HasRoom(size_t bytes, int64_t records) const;

  // For the rows that are put from now on.
  void SetSchema(const v1::Layout& schema);
  // Adds the rows to the chunk that is being filled, and seals that if it is full.
  void Put(const Rows& rows, const Run& run, size_t bytes);
  bool is_filling() const { return filling_records_ > 0; }
  void Seal();

  // The first sealed chunk after this one that is not yet durable.
  std::optional<Chunk> After(uint64_t sequence) const;
  void Confirm(uint64_t accepted, uint64_t durable);

  void ReleaseSpareMemory() { buffers_ = RecycledBuffers(); }

  uint64_t sealed() const { return sealed_; }
  uint64_t accepted() const { return accepted_; }
  uint64_t durable() const { return durable_; }
  bool empty() const { return chunks_.empty() && !is_filling(); }

 private:
  void SealWith(const Rope& data);

  size_t max_bytes_;
  int64_t max_unaccepted_ = std::numeric_limits<int64_t>::max();
  size_t held_bytes_ = 0;
  int64_t unaccepted_ = 0;
  uint64_t sealed_ = 0;
  uint64_t accepted_ = 0;
  uint64_t durable_ = 0;
  std::deque<Chunk> chunks_;

  RecycledBuffers buffers_{16};
  std::shared_ptr<const Rope> schema_;
  v1::WriteRequest filling_;
  std::vector<std::string> parts_;
  int64_t filling_records_ = 0;
  size_t filling_bytes_ = 0;
};

}  // namespace replayring::client
