#include "server/table/view.h"

#include <algorithm>
#include <optional>
#include <sstream>
#include <utility>

#include "common/base/limits.h"
#include "server/records/record_reader.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

uint64_t SeedOf(const v1::TableOptions& options, const Environment& environment) {
  if (!options.has_seed()) return environment.entropy();
  // Shards with one seed would draw the same numbers.
  return options.seed() ^ (uint64_t{environment.shard_index} << kShardShift);
}

}  // namespace

View::View(const v1::TableOptions& options, RecordStore& store, const Environment& environment)
    : options_(options),
      store_(store),
      environment_(environment),
      sampler_(options),
      pacer_(options),
      waiting_(sampler_, pacer_, environment.now_micros, [this] { return MaxWindows(); }),
      random_(SeedOf(options, environment)) {
  store.AddObserver(*this);
}

void View::OnReset(size_t slot, int64_t end) {
  sampler_.Reset(slot, end);
  if (sampler_.priorities() == nullptr) return;
  if (slot >= changed_weights_.size()) changed_weights_.resize(slot + 1);
  changed_weights_[slot] = {.first_unsaved = end};
}

void View::OnAppend(size_t slot, const Chunk& chunk, int64_t first_row, int64_t count,
                    int64_t arrival) {
  sampler_.Append(slot,
                  {chunk.boundaries, chunk.weights, first_row, count, arrival, !chunk.imported});
}

int64_t View::MaxWindows() const {
  const int64_t length = SliceLength(options_);
  const size_t streams = std::max<size_t>(store_.streams().size(), 1);
  // A window lies within one stream.
  const int64_t in_each = options_.stream_capacity() / length;
  const double in_streams = static_cast<double>(in_each) * static_cast<double>(streams);
  int64_t records = RecordsWhenFull(options_, streams);
  if (options_.has_max_bytes() && store_.bytes() > 0) {
    records = std::min<int64_t>(records,
                                options_.max_bytes() / std::max<size_t>(store_.record_bytes(), 1));
  }
  return std::min(records / length, static_cast<int64_t>(std::min(in_streams, 1e18)));
}

void View::Promise(int64_t windows, int64_t slices) {
  waiting_.Promise(windows);
  pacer_.CountSampled(slices * SliceLength(options_));
}

std::string View::DescribeLack(int64_t slices) const {
  if (options_.fallback() == v1::FALLBACK_NONE) {
    std::string lack =
        absl::StrCat(slices, " fresh windows; ", sampler_.fresh().size(), " are queued");
    if (options_.strict_length()) return lack;
    return absl::StrCat(lack, ". Only full windows of ", options_.slice_len(),
                        " records are queued, even with strict_length=False");
  }
  if (store_.size() == 0) return "records; the table is empty";
  return absl::StrCat("a trajectory of at least ", options_.slice_len(), " records; the table has ",
                      store_.size(), " records, all in shorter ones");
}

Attempt<Done> View::AdmitSample(int64_t slices, bool fresh, bool takes, const Caller& caller) {
  switch (waiting_.AdmitSample({slices, fresh, takes}, caller.waiter)) {
    case WaitingCalls::Obstacle::kNone:
      return Done();
    case WaitingCalls::Obstacle::kPacing:
      return Waiting::For(pacer_.DescribeSampleWait());
    case WaitingCalls::Obstacle::kTooFewSlices:
      return Waiting::For(DescribeLack(slices));
    case WaitingCalls::Obstacle::kEarlierCall:
      return Waiting::For("an earlier call, which needs more than the ", sampler_.fresh().size(),
                          " fresh windows that are queued");
    default:
      return Waiting::ForTurn();
  }
}

Attempt<Done> View::AdmitWrite(const Caller& caller) {
  const WaitingCalls::Obstacle obstacle = waiting_.AdmitWrite(caller.waiter);
  if (obstacle == WaitingCalls::Obstacle::kNone) return Done();
  return obstacle == WaitingCalls::Obstacle::kPacing ? Waiting::For(pacer_.DescribeWriteWait())
                                                     : Waiting::ForTurn();
}

void View::ObserveAges(const Choice& choice) {
  // Of a large batch, evenly spaced slices stand for the others.
  constexpr size_t kMaxObserved = 32;
  const size_t count = choice.slices.size();
  const size_t step = (count + kMaxObserved - 1) / kMaxObserved;
  const int64_t now = environment_.now_micros();
  for (size_t i = 0; i < count; i += step) {
    const Slice& slice = choice.slices[i];
    const int64_t age =
        store_.streams().AtSlot(slice.slot).arrivals.AgeMicros(slice.records.stop - 1, now);
    sampled_ages_.Add(static_cast<double>(age) / 1e6, std::min(step, count - i));
  }
}

void View::CountServed(const Choice& choice, int64_t records) {
  pacer_.CountSampled(records);
  fresh_served_ += choice.fresh;
  fallback_served_ += choice.size() - choice.fresh;
  if (environment_.tracks_ages) ObserveAges(choice);
}

void View::CountWritten(int64_t records, bool is_paced) {
  is_paced ? pacer_.CountInserted(records) : pacer_.CountUnpaced(records);
}

void View::SetWeight(size_t slot, int64_t position, double weight) {
  constexpr int64_t kWeightsPerGroup = 512;
  sampler_.SetWeights(slot, position, {&weight, 1});
  sampler_.NoteWeight(weight);
  if (environment_.journal == nullptr) return;
  changed_weights_[slot].updated.Add({position, position + 1}, kWeightsPerGroup);
}

std::vector<double> View::Weights(const Slice& slice) const {
  const PriorityIndex& stream = sampler_.priorities()->streams[slice.slot];
  std::vector<double> weights(slice.records.size());
  for (int64_t i = 0; i < slice.records.size(); ++i)
    weights[i] = stream.Weight(slice.records.start + i);
  return weights;
}

StreamingSliceSampler View::Clear() {
  pacer_.Restore({});
  fresh_served_ = fallback_served_ = 0;
  return std::exchange(sampler_, StreamingSliceSampler(options_));
}

void View::AddStats(v1::TableStats& stats) const {
  stats.set_inserted(pacer_.counts().inserted);
  stats.set_sampled(pacer_.counts().sampled);
  stats.set_fresh_served(fresh_served_);
  stats.set_fallback_served(fallback_served_);
  stats.set_fresh_queued(sampler_.fresh().size());
  stats.set_fresh_dropped(sampler_.fresh().dropped());
  waiting_.AddStats(stats);
}

void View::AddOffer(v1::Offer& offer) const {
  offer.set_fresh_queued(sampler_.fresh().size());
  offer.set_fallback_weight(sampler_.fallback_weight());
  if (sampler_.priorities() != nullptr && sampler_.has_fallback()) {
    offer.set_smallest_weight(sampler_.priorities()->smallest_by_stream.smallest());
  }
  offer.set_held_back(waiting_.HoldsBackSamples());
  if (const std::optional<double> allowance = pacer_.Allowance()) offer.set_allowance(*allowance);
  offer.set_priority_beta(options_.priority_beta());
}

void View::Save(disk::Checkpoint::Table& table) const {
  table.set_inserted(pacer_.counts().inserted);
  table.set_sampled(pacer_.counts().sampled);
  table.set_waived(pacer_.counts().waived);
  table.set_fresh_served(fresh_served_);
  table.set_fallback_served(fallback_served_);
  if (options_.has_seed()) table.set_random((std::ostringstream() << random_).str());
  sampler_.SaveTotals(table);
  for (disk::Checkpoint::Stream& saved : *table.mutable_streams()) {
    sampler_.Save(store_.streams().FindBySerial(saved.serial())->slot, saved);
  }
}

absl::Status View::Restore(const disk::Checkpoint::Table& table) {
  pacer_.Restore({table.inserted(), table.sampled(), table.waived()});
  fresh_served_ = table.fresh_served();
  fallback_served_ = table.fallback_served();
  if (!table.random().empty()) std::istringstream(table.random()) >> random_;
  sampler_.RestoreTotals(table);
  for (const disk::Checkpoint::Stream& saved : table.streams()) {
    const Stream& stream = *store_.streams().FindBySerial(saved.serial());
    if (sampler_.priorities() != nullptr) {
      const size_t slots = std::max<size_t>(saved.priority_slots(), stream.ring.size());
      RR_RETURN_IF_ERROR(
          store_.budget().CheckRoom(slots * PriorityIndex::kBytesPerSlot, MemoryUse::Growth()));
      changed_weights_[stream.slot].first_unsaved = saved.end();
    }
    sampler_.Restore(stream.slot, saved);
  }
  return absl::OkStatus();
}

ChangedWeights View::TakeChangedWeights(const Stream& stream) {
  return std::exchange(changed_weights_[stream.slot], {.first_unsaved = stream.ring.end()});
}

void View::FindTrajectories(const Stream& stream) {
  constexpr int64_t kPieceRecords = 1 << 16;
  const std::span<const int64_t> gaps = stream.gaps.items();
  StreamingSliceSampler::LastRecord last;
  sampler_.Uncut(stream.slot, stream.ring.oldest());
  for (int64_t start = stream.ring.oldest(); start < stream.ring.end();) {
    const auto gap = std::ranges::upper_bound(gaps, start);
    const int64_t stop =
        std::min(start + kPieceRecords, gap != gaps.end() ? *gap : stream.ring.end());
    sampler_.Recut(stream.slot, ReadBoundaries(store_, {stream.slot, {start, stop}}), stop - start,
                   gap != gaps.end() && *gap == stop, last);
    start = stop;
  }
}

}  // namespace replayring
