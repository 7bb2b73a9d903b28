#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/schema/definition.h"
#include "server/storage/column_source.h"

namespace replayring {

// The records of one write, checked and read through before the table's lock is taken.
class Chunk {
 public:
  // The next `count` rows belong to the writer's stream number `stream`.
  struct Run {
    uint32_t stream;
    int64_t count;
  };

  struct StreamEnd {
    uint64_t serial;
    int64_t position;
    // Whether a record that is held comes right before it.
    bool has_newest;
    bool operator==(const StreamEnd&) const = default;
  };

  // `columns` are those of the schema's stored fields, and have as many rows as the runs. Those of
  // shared frames may instead be whole, until FrameSharing has replaced them.
  Chunk(std::vector<Tensor> columns, std::vector<Run> runs, uint64_t sequence);
  // The same from columns of the declared fields, which it checks, compresses and prepares. The
  // writer did not send those that are `lacking`, in rising order: they repeat their defaults.
  static absl::StatusOr<Chunk> FromWriter(const std::shared_ptr<const Definition>& table,
                                          std::vector<Tensor> columns, std::vector<Run> runs,
                                          uint64_t sequence, std::span<const size_t> lacking = {});

  // For the keys that the table has gained since the chunk was made.
  absl::Status AddDefaults(const TableSchema& schema);
  // Does that, and reads what each of the table's views will ask for.
  absl::Status PrepareFor(const std::shared_ptr<const Definition>& table);
  bool IsPreparedFor(const std::shared_ptr<const Definition>& table) const {
    return table == prepared_for_;
  }

  // Each is worked out once, and shared by the views that ask for the same.
  const Boundaries& BoundariesOf(const ViewDefinition& view) const;
  // The PriorityWeights of its priority_key. Empty if it has none.
  const absl::StatusOr<std::vector<double>>& WeightsOf(const ViewDefinition& view) const;

  // A field's column as it was given, and the one that is stored in its place.
  const Tensor& Whole(size_t field);
  void Replace(size_t field, Tensor stored);
  void ForgetWhole() { whole_.clear(); }

  int64_t rows() const { return sources[0].tensor().shape()[0]; }
  size_t bytes() const;
  // Of one record. They take no memory until they are stored.
  size_t default_bytes() const { return default_bytes_; }
  size_t TextBytes(int64_t first_row, int64_t count) const {
    size_t bytes = 0;
    for (const size_t field : text_fields_) bytes += sources[field].TextBytes(first_row, count);
    return bytes;
  }

  // 0 for a write that is never taken for a repeat.
  uint64_t sequence;
  std::vector<Run> runs;
  std::vector<ColumnSource> sources;
  // Its records are neither queued as fresh nor paced.
  bool imported = false;
  // It may be let in piece by piece. These are the rows of earlier pieces, and whether more
  // will follow the one that is being written.
  int64_t stored_rows = 0;
  bool is_partial = false;
  // For each placement, where its stream ended when the chunk's frames were linked to it.
  std::vector<StreamEnd> linked_to;

 private:
  struct Weights {
    std::optional<size_t> field;
    double alpha;
    absl::StatusOr<std::vector<double>> values;
  };

  // A view that is being built may name a key that comes with the same change.
  const ColumnSource& SourceOf(const ViewDefinition& view, size_t field) const;

  void AddColumn(Tensor column);

  std::vector<size_t> text_fields_;
  size_t default_bytes_ = 0;
  std::map<size_t, Tensor> whole_;
  std::shared_ptr<const Definition> prepared_for_;
  // The defaults of such keys.
  mutable std::list<ColumnSource> coming_;
  mutable std::list<std::pair<BoundaryColumns, Boundaries>> boundaries_;
  mutable std::list<Weights> weights_;
};

}  // namespace replayring
