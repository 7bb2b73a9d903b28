#include "server/sampling/streaming_slice_sampler.h"

#include <algorithm>
#include <utility>

namespace replayring {
namespace {

// Rows with no boundary among them, and what the first of them starts.
struct Stretch {
  int64_t stop;
  bool starts_trajectory;
  bool starts_window;
};

Stretch NextStretch(const Boundaries& boundaries, int64_t row, int64_t stop,
                    StreamingSliceSampler::LastRecord& last) {
  const bool new_id = boundaries.Id(row) != last.id;
  const Stretch stretch{boundaries.NextBoundary(row, stop),
                        boundaries.has_ids() ? new_id : last.ended,
                        new_id || last.ended || boundaries.IsInit(row)};
  if (new_id) last.id = std::string(boundaries.Id(row));
  last.ended = boundaries.Ends(stretch.stop - 1);
  return stretch;
}

}  // namespace

StreamingSliceSampler::StreamingSliceSampler(const v1::TableOptions& options)
    : has_fresh_queue_(options.fresh()),
      fresh_(SliceLength(options)),
      selector_(MakeSelector(options.fallback(), SliceRules::Of(options))),
      priorities_(selector_->priorities()) {}

void StreamingSliceSampler::Reset(size_t slot, int64_t end) {
  if (slot >= last_records_.size()) last_records_.resize(slot + 1);
  last_records_[slot] = {};
  fresh_.Reset(slot, end);
  selector_->Reset(slot, end);
  selector_->Refresh(slot);
}

void StreamingSliceSampler::Append(size_t slot, const Records& records) {
  const auto& [boundaries, weights, first_row, count, arrival, make_fresh_windows] = records;
  selector_->Add(slot, count, weights.empty() ? weights : weights.subspan(first_row, count));
  for (int64_t row = first_row; row < first_row + count;) {
    const Stretch stretch = NextStretch(boundaries, row, first_row + count, last_records_[slot]);
    const int64_t length = stretch.stop - std::exchange(row, stretch.stop);
    if (stretch.starts_trajectory) selector_->Cut(slot);
    selector_->Extend(slot, length);
    if (stretch.starts_window) fresh_.Cut(slot);
    has_fresh_queue_&& make_fresh_windows ? fresh_.Extend(slot, length, arrival + row - first_row)
                                          : fresh_.Skip(slot, length);
  }
  selector_->Refresh(slot);
}

void StreamingSliceSampler::Recut(size_t slot, const Boundaries& boundaries, int64_t count,
                                  bool before_gap, LastRecord& last) {
  for (int64_t row = 0; row < count;) {
    const Stretch stretch = NextStretch(boundaries, row, count, last);
    if (stretch.starts_trajectory) selector_->Cut(slot);
    selector_->Extend(slot, stretch.stop - std::exchange(row, stretch.stop));
  }
  if (before_gap) selector_->Cut(slot);
  selector_->Refresh(slot);
}

void StreamingSliceSampler::LeaveGap(size_t slot) {
  selector_->Cut(slot);
  fresh_.Cut(slot);
}

void StreamingSliceSampler::EvictBefore(size_t slot, int64_t position) {
  fresh_.EvictBefore(slot, position);
  selector_->EvictBefore(slot, position);
  selector_->Refresh(slot);
}

void StreamingSliceSampler::SetWeights(size_t slot, int64_t position,
                                       std::span<const double> weights) {
  priorities_->streams[slot].SetWeights(position, weights);
  selector_->Refresh(slot);
}

void StreamingSliceSampler::Choose(int64_t count, int64_t max_fresh, double beta, Random& random,
                                   Choice& choice) {
  const int64_t before = choice.size();
  fresh_.Take(has_fallback() ? std::min(count, max_fresh) : count, choice.slices, choice.taken);
  choice.fresh += choice.size() - before;
  if (priorities_ != nullptr) choice.weights.resize(choice.size(), 1);
  while (choice.size() < before + count) {
    const Draw draw = selector_->DrawSlice(beta, random);
    choice.slices.push_back(draw.slice);
    if (priorities_ != nullptr) choice.weights.push_back(draw.weight);
  }
}

void StreamingSliceSampler::SaveTotals(disk::Checkpoint::Table& table) const {
  table.set_fresh_dropped(fresh_.dropped());
  table.set_largest_weight(priorities_ != nullptr ? priorities_->largest : 1);
}

void StreamingSliceSampler::RestoreTotals(const disk::Checkpoint::Table& table) {
  fresh_.RestoreDropped(table.fresh_dropped());
  if (priorities_ != nullptr) priorities_->largest = table.largest_weight();
}

void StreamingSliceSampler::Save(size_t slot, disk::Checkpoint::Stream& saved) const {
  saved.set_window_start(fresh_.window_start(slot));
  saved.set_ended(last_records_[slot].ended);
  saved.set_trajectory_id(last_records_[slot].id);
  saved.mutable_fresh()->Add(fresh_.Save(slot).begin(), fresh_.Save(slot).end());
  if (priorities_ != nullptr) saved.set_priority_slots(priorities_->streams[slot].slots());
}

void StreamingSliceSampler::Restore(size_t slot, const disk::Checkpoint::Stream& saved) {
  const Range held{saved.oldest(), saved.end()};
  Reset(slot, held.start);
  last_records_[slot] = {saved.ended(), saved.trajectory_id()};
  fresh_.Restore(slot, held, saved.window_start(),
                 {saved.fresh().data(), static_cast<size_t>(saved.fresh_size())});
  if (priorities_ != nullptr)
    priorities_->streams[slot] = PriorityIndex(held.start, saved.priority_slots());
  selector_->Add(slot, held.size(), {});
  selector_->Extend(slot, held.size());
  selector_->Refresh(slot);
}

}  // namespace replayring
