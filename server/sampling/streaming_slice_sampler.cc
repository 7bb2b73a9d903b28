#include "server/sampling/streaming_slice_sampler.h"

#include <algorithm>
#include <utility>

namespace replayring {

StreamingSliceSampler::StreamingSliceSampler(const v1::TableOptions& options)
    : has_fresh_queue_(options.fresh()),
      serves_episodes_(options.episodes()),
      longest_(SliceLength(options)),
      fresh_(SliceLength(options)),
      selector_(MakeSelector(options.fallback(), SliceRules::Of(options))),
      priorities_(selector_->priorities()) {
  if (options.fallback() == v1::FALLBACK_EPOCH) epoch_.emplace();
  if (serves_episodes_ || epoch_)
    units_.emplace(serves_episodes_ ? std::nullopt : std::optional(longest_));
}

void StreamingSliceSampler::Reset(size_t slot, int64_t end) {
  if (slot >= last_records_.size()) last_records_.resize(slot + 1);
  last_records_[slot] = {};
  fresh_.Reset(slot, end);
  selector_->Reset(slot, end);
  selector_->Refresh(slot);
  if (units_) units_->Reset(slot, end, /*in_mid_episode=*/false);
  if (epoch_) epoch_->Reset(slot);
}

void StreamingSliceSampler::Resume(size_t slot, Range held, bool follows_gap,
                                   const StreamingSliceSampler* earlier) {
  Reset(slot, held.start);
  if (priorities_ != nullptr && held.size() > 0) {
    // Sized at once, and filled from its first slot, so that no step has to move the weights.
    priorities_->streams[slot] =
        PriorityIndex(held.start, held.size() + held.size() / 4, held.start);
  }
  if (earlier != nullptr && held.size() == 0) last_records_[slot] = earlier->last_records_[slot];
  if (!serves_episodes_ || follows_gap) return;
  const bool begins = last_records_[slot].ended ||
                      (earlier != nullptr && earlier->EpisodeBeginsAt(slot, held.start));
  units_->Reset(slot, held.start, /*in_mid_episode=*/!begins);
}

void StreamingSliceSampler::Append(size_t slot, const Records& records) {
  const auto& [boundaries, weights, first_row, count, arrival, is_fresh] = records;
  selector_->Add(slot, count, weights.empty() ? weights : weights.subspan(first_row, count));
  for (int64_t row = first_row; row < first_row + count;) {
    const Stretch stretch = Stretch::Next(boundaries, row, first_row + count, last_records_[slot]);
    const int64_t number = arrival + row - first_row;
    const int64_t length = stretch.stop - std::exchange(row, stretch.stop);
    serves_episodes_ ? AppendToEpisode(slot, stretch, length, number, is_fresh)
                     : AppendToWindows(slot, stretch, length, number, is_fresh);
  }
  if (!is_fresh) fresh_.NoteServed(slot, fresh_.end(slot));
  selector_->Refresh(slot);
}

void StreamingSliceSampler::AppendToWindows(size_t slot, const Stretch& stretch, int64_t length,
                                            int64_t arrival, bool is_fresh) {
  if (stretch.starts_trajectory) selector_->Cut(slot);
  selector_->Extend(slot, length);
  if (stretch.starts_window) fresh_.Cut(slot);
  (has_fresh_queue_ && is_fresh) ? fresh_.Extend(slot, length, arrival + length)
                                 : fresh_.Skip(slot, length);
  if (!units_) return;
  if (stretch.starts_window) units_->Cut(slot);
  units_->Extend(slot, length);
}

// Episodes are ranked by the record that shows them to be finished. That is the next one's first
// where the id changes, and it may finish its own episode too, so each record has two ranks.
void StreamingSliceSampler::AppendToEpisode(size_t slot, const Stretch& stretch, int64_t length,
                                            int64_t arrival, bool is_fresh) {
  if (stretch.changes_id) FinishEpisode(slot, 2 * arrival, is_fresh);
  if (stretch.is_init) CutOffEpisode(slot);
  units_->Extend(slot, length);
  fresh_.Skip(slot, length);
  if (last_records_[slot].ended) FinishEpisode(slot, 2 * (arrival + length) - 1, is_fresh);
}

void StreamingSliceSampler::FinishEpisode(size_t slot, int64_t rank, bool is_fresh) {
  const Range episode = units_->open(slot);
  if (episode.size() == 0) return;
  const bool is_whole = units_->Finish(slot);
  if (is_whole) AddEpisode(slot, episode);
  if (!has_fresh_queue_ || !is_fresh) return;
  is_whole ? fresh_.PushEpisode(slot, episode.start, rank)
           : fresh_.DropEpisode(slot, episode.start);
}

void StreamingSliceSampler::CutOffEpisode(size_t slot) {
  const Range episode = units_->open(slot);
  if (has_fresh_queue_ && episode.size() > 0) fresh_.DropEpisode(slot, episode.start);
  units_->Cut(slot);
}

void StreamingSliceSampler::AddEpisode(size_t slot, Range episode) {
  selector_->AddEpisode(slot, episode);
  longest_ = std::max(longest_, episode.size());
}

void StreamingSliceSampler::Recut(size_t slot, const Boundaries& boundaries, int64_t count,
                                  bool before_gap, LastRecord& last) {
  for (int64_t row = 0; row < count;) {
    const Stretch stretch = Stretch::Next(boundaries, row, count, last);
    if (stretch.starts_trajectory) selector_->Cut(slot);
    selector_->Extend(slot, stretch.stop - std::exchange(row, stretch.stop));
  }
  if (before_gap) selector_->Cut(slot);
  selector_->Refresh(slot);
}

void StreamingSliceSampler::LeaveGap(size_t slot) {
  if (serves_episodes_) return CutOffEpisode(slot);
  selector_->Cut(slot);
  fresh_.Cut(slot);
  if (units_) units_->Cut(slot);
}

void StreamingSliceSampler::EvictBefore(size_t slot, int64_t position) {
  fresh_.EvictBefore(slot, position);
  selector_->EvictBefore(slot, position);
  selector_->Refresh(slot);
  if (units_) units_->EvictBefore(slot, position);
  if (epoch_) epoch_->EvictBefore(slot, position);
}

void StreamingSliceSampler::ContinueEpochs(const StreamingSliceSampler& earlier) {
  if (epoch_ && earlier.epoch_) epoch_->Renumber(earlier.epoch_->number());
}

void StreamingSliceSampler::Succeed(StreamingSliceSampler& earlier, bool cuts_alike) {
  ContinueEpochs(earlier);
  if (cuts_alike && has_fresh_queue_ && earlier.has_fresh_queue_) {
    std::swap(fresh_, earlier.fresh_);
  } else {
    fresh_.Follow(earlier.fresh_);
  }
}

double StreamingSliceSampler::fallback_weight() const {
  return epoch_ ? static_cast<double>(units_->size()) : selector_->total_weight();
}

size_t StreamingSliceSampler::index_bytes() const {
  return selector_->index_bytes() + fresh_.index_bytes() + (units_ ? units_->index_bytes() : 0) +
         (epoch_ ? epoch_->index_bytes() : 0);
}

bool StreamingSliceSampler::EpisodeBeginsAt(size_t slot, int64_t position) const {
  return serves_episodes_ && units_->BeginsAt(slot, position);
}

void StreamingSliceSampler::EnterEpoch(std::optional<uint64_t> number) {
  if (!epoch_) return;
  const uint64_t wanted = number.value_or(epoch_->number() + (epoch_->left() == 0 ? 1 : 0));
  if (wanted > epoch_->number()) epoch_->Begin(wanted, *units_);
}

void StreamingSliceSampler::SetWeights(size_t slot, int64_t position,
                                       std::span<const double> weights) {
  priorities_->streams[slot].SetWeights(position, weights);
  selector_->Refresh(slot);
}

void StreamingSliceSampler::SetWeights(std::span<const NewWeight> weights) {
  std::vector<PriorityIndex>& streams = priorities_->streams;
  for (const NewWeight& given : weights) streams[given.slot].Prefetch(given.position);
  for (const auto& [slot, position, weight] : weights) streams[slot].SetLater(position, weight);
  for (const NewWeight& given : weights) {
    if (streams[given.slot].Settle()) selector_->Refresh(given.slot);
  }
}

void StreamingSliceSampler::ChooseFresh(int64_t count, Choice& choice) {
  const int64_t before = choice.size();
  fresh_.Take(count, choice.slices, choice.taken);
  choice.fresh += choice.size() - before;
  for (int64_t i = before; serves_episodes_ && i < choice.size(); ++i) {
    auto& [slot, records] = choice.slices[i];
    records = units_->At(slot, records.start);
    fresh_.NoteServed(slot, records.stop);
  }
}

void StreamingSliceSampler::Choose(int64_t count, int64_t max_fresh, double beta, Random& random,
                                   Choice& choice) {
  const int64_t before = choice.size();
  ChooseFresh(has_fallback() ? std::min(count, max_fresh) : count, choice);
  while (epoch_ && choice.size() < before + count && !epoch_->IsOver(choice.epoch)) {
    choice.slices.push_back(epoch_->Draw(*units_, random));
  }
  if (epoch_) return;
  const size_t drawn = before + count - choice.size();
  choice.slices.resize(before + count);
  if (priorities_ != nullptr) choice.weights.resize(choice.size(), 1);
  selector_->Draw(std::span(choice.slices).last(drawn),
                  std::span(choice.weights).last(priorities_ != nullptr ? drawn : 0), beta, random);
}

void StreamingSliceSampler::TakeFresh(absl::FunctionRef<void(const Slice&, int64_t)> take) {
  if (fresh_.size() == 0) return;
  Choice choice;
  ChooseFresh(fresh_.size(), choice);
  auto unit = choice.slices.begin();
  for (const ArrivalQueue::Run& run : choice.taken) {
    for (int64_t i = 0; i < run.count; ++i) take(*unit++, run.arrival + i * run.arrival_step);
  }
}

void StreamingSliceSampler::PutBack(const Choice& choice) {
  fresh_.PutBack(choice.taken);
  if (!epoch_ || epoch_->number() != choice.epoch) return;
  for (const Slice& unit : std::span(choice.slices).subspan(choice.fresh)) epoch_->PutBack(unit);
}

void StreamingSliceSampler::SaveTotals(disk::Checkpoint::Table& table) const {
  table.set_fresh_dropped(fresh_.dropped());
  table.set_largest_weight(priorities_ != nullptr ? priorities_->largest : 1);
  if (epoch_) table.set_epoch(epoch_->number());
}

void StreamingSliceSampler::RestoreTotals(const disk::Checkpoint::Table& table) {
  fresh_.RestoreDropped(table.fresh_dropped());
  if (priorities_ != nullptr) priorities_->largest = table.largest_weight();
  if (epoch_) epoch_->Renumber(table.epoch());
}

void StreamingSliceSampler::Save(size_t slot, disk::Checkpoint::Stream& saved) const {
  saved.set_ended(last_records_[slot].ended);
  saved.set_trajectory_id(last_records_[slot].id);
  fresh_.Save(slot, saved);
  if (units_) units_->Save(slot, saved);
  if (epoch_) epoch_->Save(slot, saved);
  if (priorities_ == nullptr) return;
  saved.set_priority_slots(priorities_->streams[slot].slots());
  saved.set_priority_origin(priorities_->streams[slot].origin());
}

void StreamingSliceSampler::Restore(size_t slot, Range held,
                                    const disk::Checkpoint::Stream& saved) {
  Reset(slot, held.start);
  last_records_[slot] = {saved.ended(), saved.trajectory_id()};
  fresh_.Restore(slot, held, saved);
  if (units_) units_->Restore(slot, held, saved);
  if (epoch_) epoch_->Restore(slot, saved);
  if (priorities_ != nullptr) {
    priorities_->streams[slot] =
        PriorityIndex(held.start, saved.priority_slots(), saved.priority_origin());
  }
  selector_->Add(slot, held.size(), {});
  if (serves_episodes_) {
    const PositionSet& firsts = units_->firsts(slot);
    for (auto first = firsts.From(held.start); first; first = firsts.From(*first + 1)) {
      AddEpisode(slot, units_->At(slot, *first));
    }
  } else {
    selector_->Extend(slot, held.size());
  }
  selector_->Refresh(slot);
}

}  // namespace replayring
