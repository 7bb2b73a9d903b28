#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/records/record_store.h"
#include "server/sampling/streaming_slice_sampler.h"

namespace replayring {

// A sampler that is kept up with a store's records. One that is made for a store with records reads
// them piece by piece, stream after stream, while writes go on. It follows the streams that it has
// finished, and ignores those that it has yet to reach.
class ViewIndex final : public RecordObserver {
 public:
  ViewIndex(std::shared_ptr<const ViewDefinition> definition, RecordStore& store);

  void OnReset(size_t slot, int64_t end) override;
  void OnAppend(size_t slot, const Chunk& chunk, int64_t first_row, int64_t count,
                int64_t arrival) override;
  void OnGap(size_t slot) override;
  void OnEvict(size_t slot, int64_t position) override;
  size_t index_bytes() const override { return sampler_.index_bytes(); }

  const ViewDefinition& definition() const { return *definition_; }
  const std::shared_ptr<const ViewDefinition>& shared_definition() const { return definition_; }
  // Whether it is also the index that another definition of its view needs.
  bool Serves(const ViewDefinition& other) const;
  // For one that it serves.
  void Redefine(std::shared_ptr<const ViewDefinition> definition) {
    definition_ = std::move(definition);
  }

  bool is_complete() const { return next_slot_ == kAllSlots; }
  // Reads one more piece, and returns the cost. `earlier` is the complete index that this one is to
  // replace, or null: its priorities stay, and what it has served is not fresh.
  size_t CatchUp(const ViewIndex* earlier);
  // Not OK if a record's priority could not be used. The record then has the largest.
  const absl::Status& fault() const { return fault_; }
  // For a complete index, as it takes the place of `earlier`.
  void Succeed(ViewIndex& earlier);
  // In place of both, for a store that has been cleared. It keeps only what `earlier` knew of
  // unfinished episodes, and its count of epochs.
  void StartOver(const ViewIndex& earlier);

  StreamingSliceSampler& sampler() { return sampler_; }
  const StreamingSliceSampler& sampler() const { return sampler_; }

  // Whether both have priorities, and the same ones.
  bool SharesPriorities(const ViewDefinition& other) const;
  // These need priorities. Weights that come in are for the given alpha, and the records are held.
  void SetWeights(std::vector<NewWeight> weights, double alpha);
  void NoteWeight(double weight, double alpha) { sampler_.NoteWeight(Convert(weight, alpha)); }
  void RestoreWeights(size_t slot, int64_t position, std::span<const double> weights, double alpha);
  std::vector<double> Weights(const Slice& slice) const;
  // The records whose weights have changed since the last time.
  std::vector<Range> TakeChangedWeights(const Stream& stream);

  // For a complete index: from a checkpoint, and then from the records once they have values.
  absl::Status Restore(const Stream& stream, const disk::Checkpoint::Stream& saved);
  void FindTrajectories(const Stream& stream);

 private:
  static constexpr size_t kAllSlots = SIZE_MAX;

  // How far the stream in `next_slot_` has been read.
  struct Cursor {
    int64_t position;
    int64_t first_unserved;
    // Of a record, less its position.
    int64_t arrival_offset;
  };

  bool HasSameBoundaries(const ViewDefinition& other) const;
  void NoteUnsaved(size_t slot, int64_t position);
  Cursor Begin(const Stream& stream, const ViewIndex* earlier);
  Boundaries BoundariesOf(const Slice& piece) const;
  void ReadPiece(const Stream& stream, Cursor& cursor, const ViewIndex* earlier);
  std::vector<double> FirstWeights(const Slice& piece, const ViewIndex* earlier);
  double Convert(double weight, double alpha);

  std::shared_ptr<const ViewDefinition> definition_;
  RecordStore* store_;
  StreamingSliceSampler sampler_;
  // The slots before it have been read.
  size_t next_slot_ = 0;
  std::optional<Cursor> cursor_;
  absl::Status fault_;
  // By slot, if there are priorities.
  std::vector<ChangedWeights> changed_weights_;
};

}  // namespace replayring
