#include "server/views/view_index.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/base/limits.h"
#include "common/wire/table_rules.h"
#include "server/records/record_reader.h"

namespace replayring {

ViewIndex::ViewIndex(std::shared_ptr<const ViewDefinition> definition, RecordStore& store)
    : definition_(std::move(definition)), store_(&store), sampler_(definition_->options) {}

void ViewIndex::NoteUnsaved(size_t slot, int64_t position) {
  if (sampler_.priorities() == nullptr) return;
  if (slot >= changed_weights_.size()) changed_weights_.resize(slot + 1);
  changed_weights_[slot] = {.first_unsaved = position};
}

void ViewIndex::OnReset(size_t slot, int64_t end) {
  if (slot > next_slot_) return;
  if (slot == next_slot_) cursor_.reset();
  sampler_.Reset(slot, end);
  NoteUnsaved(slot, end);
}

void ViewIndex::OnAppend(size_t slot, const Chunk& chunk, int64_t first_row, int64_t count,
                         int64_t arrival) {
  if (slot >= next_slot_) return;
  std::span<const double> weights;
  if (definition_->schema->priority) {
    const absl::StatusOr<std::vector<double>>& given = chunk.WeightsOf(*definition_);
    given.ok() ? void(weights = *given) : fault_.Update(given.status());
  }
  sampler_.Append(slot, {chunk.BoundariesOf(*definition_), weights, first_row, count, arrival,
                         !chunk.imported});
}

void ViewIndex::OnGap(size_t slot) {
  if (slot < next_slot_) sampler_.LeaveGap(slot);
}

void ViewIndex::OnEvict(size_t slot, int64_t position) {
  if (slot == next_slot_ && cursor_ && position >= cursor_->position) cursor_.reset();
  if (slot < next_slot_ || (slot == next_slot_ && cursor_)) sampler_.EvictBefore(slot, position);
}

bool ViewIndex::HasSameBoundaries(const ViewDefinition& other) const {
  const std::optional<ViewSchema>& schema = definition_->schema;
  return !schema || !other.schema || schema->boundaries == other.schema->boundaries;
}

bool ViewIndex::SharesPriorities(const ViewDefinition& other) const {
  return definition_->has_priorities() && other.has_priorities() &&
         definition_->priority_set == other.priority_set;
}

bool ViewIndex::Serves(const ViewDefinition& other) const {
  const v1::TableOptions& options = definition_->options;
  return HasSameBoundaries(other) && SliceRules::Of(options) == SliceRules::Of(other.options) &&
         options.fresh() == other.options.fresh() &&
         options.fallback() == other.options.fallback() &&
         options.priority_alpha() == other.options.priority_alpha() &&
         SharesPriorities(other) == other.has_priorities();
}

ViewIndex::Cursor ViewIndex::Begin(const Stream& stream, const ViewIndex* earlier) {
  const bool knows_episodes = earlier != nullptr && HasSameBoundaries(earlier->definition());
  sampler_.Resume(stream.slot, stream.held(), stream.oldest_follows_gap(),
                  knows_episodes ? &earlier->sampler_ : nullptr);
  NoteUnsaved(stream.slot, stream.ring.oldest());
  // The store does not know in which order the records of different streams came. Those that are
  // equally far from their streams' ends count as equally old.
  return {stream.ring.oldest(),
          earlier != nullptr ? earlier->sampler_.fresh().FirstUnserved(stream.slot) : 0,
          store_->arrivals() - stream.ring.end()};
}

double ViewIndex::Convert(double weight, double alpha) {
  const double wanted = definition_->options.priority_alpha();
  if (alpha == wanted) return weight;
  // With an alpha of 0, a weight says nothing of its priority.
  const double converted = alpha == 0 ? 1 : std::pow(weight, wanted / alpha);
  if (converted <= kMaxWeight) return converted;
  fault_.Update(Error(Reason::kBadOptions, "the priority ", PriorityOf(weight, alpha),
                      " is too large for an alpha of ", wanted));
  return kMaxWeight;
}

std::vector<double> ViewIndex::FirstWeights(const Slice& piece, const ViewIndex* earlier) {
  if (earlier != nullptr && earlier->SharesPriorities(*definition_)) {
    std::vector<double> weights = earlier->Weights(piece);
    for (double& weight : weights)
      weight = Convert(weight, earlier->definition().options.priority_alpha());
    return weights;
  }
  const std::optional<size_t> field = definition_->schema->priority;
  if (!field) return {};
  absl::StatusOr<std::vector<double>> weights =
      PriorityWeights(ReadField(*store_, *definition_->schema->table, *field, {&piece, 1}),
                      definition_->options.priority_alpha());
  fault_.Update(WithContext(weights.status(), "priority_key, in a record that is held"));
  return std::move(weights).value_or(std::vector<double>());
}

Boundaries ViewIndex::BoundariesOf(const Slice& piece) const {
  const ViewSchema& schema = *definition_->schema;
  return ReadBoundaries(*store_, *schema.table, schema.boundaries, {&piece, 1});
}

void ViewIndex::ReadPiece(const Stream& stream, Cursor& cursor, const ViewIndex* earlier) {
  constexpr int64_t kPieceRecords = 4096;
  const int64_t served = cursor.first_unserved - cursor.position;
  const Slice piece{stream.slot,
                    stream.PieceFrom(cursor.position,
                                     served > 0 ? std::min(served, kPieceRecords) : kPieceRecords)};
  sampler_.Append(stream.slot,
                  {BoundariesOf(piece), FirstWeights(piece, earlier), 0, piece.records.size(),
                   cursor.arrival_offset + cursor.position, served <= 0});
  // A window that was just completed may have lost its start since the last piece.
  sampler_.EvictBefore(stream.slot, stream.ring.oldest());
  cursor.position = piece.records.stop;
  if (stream.HasGapAt(cursor.position)) sampler_.LeaveGap(stream.slot);
}

size_t ViewIndex::CatchUp(const ViewIndex* earlier) {
  constexpr size_t kCostOfStream = 16;
  if (earlier != nullptr && earlier->SharesPriorities(*definition_)) {
    NoteWeight(earlier->sampler_.priorities()->largest,
               earlier->definition().options.priority_alpha());
  }
  if (next_slot_ >= store_->streams().slot_count()) {
    next_slot_ = kAllSlots;
    return 0;
  }
  size_t cost = kCostOfStream;
  if (const Stream* stream = store_->streams().FindBySlot(next_slot_)) {
    if (!cursor_) cursor_ = Begin(*stream, earlier);
    const int64_t start = cursor_->position;
    if (start < stream->ring.end()) ReadPiece(*stream, *cursor_, earlier);
    cost += (cursor_->position - start) / 2;
    if (cursor_->position < stream->ring.end()) return cost;
  } else {
    sampler_.Reset(next_slot_, 0);
  }
  cursor_.reset();
  ++next_slot_;
  return cost;
}

void ViewIndex::Succeed(ViewIndex& earlier) {
  sampler_.Succeed(earlier.sampler_, CutAlike(earlier.definition(), *definition_));
}

void ViewIndex::StartOver(const ViewIndex& earlier) {
  for (const Stream* stream : store_->streams().All())
    Begin(*stream, earlier.is_complete() ? &earlier : nullptr);
  next_slot_ = kAllSlots;
  sampler_.ContinueEpochs(earlier.sampler_);
}

void ViewIndex::SetWeights(std::vector<NewWeight> weights, double alpha) {
  constexpr int64_t kWeightsPerGroup = 512;
  for (NewWeight& given : weights) sampler_.NoteWeight(given.weight = Convert(given.weight, alpha));
  // The others will be read from the earlier index.
  std::erase_if(weights, [&](const NewWeight& given) {
    return given.slot > next_slot_ ||
           (given.slot == next_slot_ && (!cursor_ || given.position >= cursor_->position));
  });
  sampler_.SetWeights(weights);
  if (!store_->is_journaled()) return;
  for (const auto& [slot, position, weight] : weights) {
    ChangedWeights& changed = changed_weights_[slot];
    if (position < changed.first_unsaved)
      changed.updated.Add({position, position + 1}, kWeightsPerGroup);
  }
}

void ViewIndex::RestoreWeights(size_t slot, int64_t position, std::span<const double> weights,
                               double alpha) {
  std::vector<double> converted(weights.begin(), weights.end());
  for (double& weight : converted) weight = Convert(weight, alpha);
  sampler_.SetWeights(slot, position, converted);
}

std::vector<double> ViewIndex::Weights(const Slice& slice) const {
  const PriorityIndex& stream = sampler_.priorities()->streams[slice.slot];
  std::vector<double> weights(slice.records.size());
  for (int64_t i = 0; i < slice.records.size(); ++i)
    weights[i] = stream.Weight(slice.records.start + i);
  return weights;
}

std::vector<Range> ViewIndex::TakeChangedWeights(const Stream& stream) {
  const ChangedWeights changed =
      std::exchange(changed_weights_[stream.slot], {.first_unsaved = stream.ring.end()});
  std::vector<Range> ranges = changed.updated.Ranges();
  ranges.push_back({changed.first_unsaved, stream.ring.end()});
  return ranges;
}

absl::Status ViewIndex::Restore(const Stream& stream, const disk::Checkpoint::Stream& saved) {
  if (sampler_.priorities() != nullptr) {
    const size_t slots = std::max<size_t>(saved.priority_slots(), stream.ring.size());
    RR_RETURN_IF_ERROR(
        store_->budget().CheckRoom(slots * PriorityIndex::kBytesPerSlot, MemoryUse::Growth()));
  }
  NoteUnsaved(stream.slot, stream.ring.end());
  sampler_.Restore(stream.slot, stream.held(), saved);
  return absl::OkStatus();
}

void ViewIndex::FindTrajectories(const Stream& stream) {
  constexpr int64_t kPieceRecords = 1 << 16;
  if (!is_complete() || definition_->options.episodes()) return;
  LastRecord last;
  sampler_.Uncut(stream.slot, stream.ring.oldest());
  for (int64_t start = stream.ring.oldest(); start < stream.ring.end();) {
    const Range piece = stream.PieceFrom(start, kPieceRecords);
    sampler_.Recut(stream.slot, BoundariesOf({stream.slot, piece}), piece.size(),
                   stream.HasGapAt(piece.stop), last);
    start = piece.stop;
  }
}

}  // namespace replayring
