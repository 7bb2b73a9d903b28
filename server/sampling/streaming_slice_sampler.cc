#include "server/sampling/streaming_slice_sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/random/distributions.h"

namespace replayring {

StreamingSliceSampler::StreamingSliceSampler(const Options& options)
    : options_(options), fresh_(options.rules.length) {}

void StreamingSliceSampler::ResetStream(size_t stream, int64_t end) {
  // TorchRL weighs a stream by its whole slices, whatever the span.
  const bool counts_span = options_.fallback != Fallback::kTrajectory;
  const Stream empty{
      {counts_span ? options_.rules : options_.rules.WithoutSpan(), end}, PriorityIndex(end), end};
  if (stream >= streams_.size()) streams_.resize(stream + 1, empty);
  stream_bytes_ -= std::exchange(streams_[stream], empty).bytes;
  fresh_.DropBefore(stream, std::numeric_limits<int64_t>::max());
  RefreshShare(stream);
}

void StreamingSliceSampler::Append(size_t stream, const Records& records) {
  Stream& state = streams_[stream];
  const Boundaries& boundaries = records.boundaries;
  if (prioritized()) AppendWeights(state, records);
  const int64_t stop = records.first_row + records.count;
  for (int64_t row = records.first_row; row < stop;) {
    const bool new_id = boundaries.Id(row) != state.id;
    if (boundaries.has_ids() ? new_id : state.ended) state.trajectories.Cut();
    if (new_id || state.ended || boundaries.IsInit(row)) {
      state.window_start = state.trajectories.open().stop;
    }
    if (new_id) state.id = std::string(boundaries.Id(row));

    const int64_t next = boundaries.NextBoundary(row, stop);
    ExtendTrajectory(state, next - row);
    if (!records.fresh) state.window_start = state.trajectories.open().stop;
    if (options_.fresh) QueueWindows(stream, records.arrival + next - records.first_row);
    state.ended = boundaries.Ends(next - 1);
    row = next;
  }
  RefreshShare(stream);
}

void StreamingSliceSampler::AppendWeights(Stream& stream, const Records& records) {
  stream.priorities.Append(records.count, [&](int64_t i) {
    return records.weights.empty() ? largest_weight_ : records.weights[records.first_row + i];
  });
}

void StreamingSliceSampler::ExtendTrajectory(Stream& stream, int64_t count) const {
  const Range before = stream.trajectories.open();
  stream.trajectories.Extend(count);
  if (!prioritized()) return;
  // With no span on the left, slice i starts at the trajectory's record i.
  stream.priorities.SetValid({before.start + options_.rules.CountSlices(before.size()),
                              before.start + options_.rules.CountSlices(before.size() + count)},
                             true);
}

void StreamingSliceSampler::QueueWindows(size_t number, int64_t arrival_of_end) {
  Stream& stream = streams_[number];
  const int64_t length = options_.rules.length;
  const int64_t waiting = stream.trajectories.open().stop - stream.window_start;
  // A window arrives with its last record.
  fresh_.Push({number, stream.window_start, waiting / length},
              arrival_of_end - (waiting - length) - 1);
  stream.window_start += waiting / length * length;
}

void StreamingSliceSampler::LeaveGap(size_t stream) {
  Stream& state = streams_[stream];
  state.trajectories.Cut();
  state.window_start = state.trajectories.open().stop;
}

void StreamingSliceSampler::EvictBefore(size_t stream, int64_t position) {
  Stream& state = streams_[stream];
  fresh_dropped_ += fresh_.DropBefore(stream, position);
  const Range shortened = state.trajectories.EvictBefore(position);
  if (prioritized()) {
    state.priorities.EvictBefore(position);
    // It is now too short for any slice, or has one from its new first record.
    const bool valid = options_.rules.CountSlices(shortened.size()) > 0;
    state.priorities.SetValid(valid ? Range{position, position + 1} : shortened, valid);
  }
  RefreshShare(stream);
}

void StreamingSliceSampler::SetWeight(size_t stream, int64_t position, double weight) {
  streams_[stream].priorities.SetWeight(position, weight);
  NoteWeight(weight);
  RefreshShare(stream);
}

void StreamingSliceSampler::RefreshShare(size_t number) {
  // A weight is 8 bytes, and the tree above it adds 2/7.
  constexpr size_t kBytesPerWeight = 11;
  Stream& stream = streams_[number];
  stream_bytes_ -= stream.bytes;
  stream.bytes =
      stream.trajectories.size() * kBytesPerEntry + stream.priorities.slots() * kBytesPerWeight;
  stream_bytes_ += stream.bytes;
  if (prioritized()) {
    const double total = stream.priorities.total();
    shares_.Set(number, total);
    smallest_weights_.Set(number, total > 0 ? stream.priorities.smallest() : 0);
  } else if (options_.fallback != Fallback::kNone) {
    shares_.Set(number, static_cast<double>(stream.trajectories.slice_count()));
  }
}

bool StreamingSliceSampler::CanServe(int64_t slices, bool use_fresh) const {
  return has_fallback() || (use_fresh && fresh_.size() >= slices);
}

Choice StreamingSliceSampler::Choose(int64_t slices, int64_t max_fresh, double beta,
                                     Random& random) const {
  Choice choice;
  choice.slices.reserve(slices);
  const int64_t length = options_.rules.length;
  for (const ArrivalQueue::Run& run :
       fresh_.Peek(has_fallback() ? std::min(slices, max_fresh) : slices)) {
    for (int64_t i = 0; i < run.count; ++i) {
      const int64_t start = run.position + i * length;
      choice.slices.push_back({run.stream, {start, start + length}});
    }
  }
  choice.fresh = std::ssize(choice.slices);
  while (std::ssize(choice.slices) < slices) choice.slices.push_back(DrawFallback(beta, random));
  return choice;
}

Slice StreamingSliceSampler::DrawFallback(double beta, Random& random) const {
  const size_t number = shares_.Find(absl::Uniform(random, 0.0, 1.0));
  const Stream& stream = streams_[number];
  const SliceRules& rules = options_.rules;
  if (options_.fallback == Fallback::kWindow) {
    return {number, stream.trajectories.DrawSlice(random)};
  }
  if (options_.fallback == Fallback::kTrajectory) {
    const Range trajectory = stream.trajectories.DrawTrajectory(random);
    const auto index = absl::Uniform<int64_t>(random, 0, rules.CountSlices(trajectory.size()));
    return {number, rules.SliceAt(trajectory, index)};
  }
  const int64_t start = stream.priorities.Find(absl::Uniform(random, 0.0, 1.0));
  const Range trajectory = stream.trajectories.TrajectoryAt(start);
  const double weight =
      std::pow(smallest_weights_.smallest() / stream.priorities.Weight(start), beta);
  return {number, rules.SliceAt(trajectory, start - trajectory.start), static_cast<float>(weight)};
}

void StreamingSliceSampler::Consume(const Choice& choice) {
  for (const Slice& slice : std::span(choice.slices).first(choice.fresh)) {
    fresh_.DropBefore(slice.stream, slice.records.stop);
  }
}

size_t StreamingSliceSampler::index_bytes() const {
  return stream_bytes_ + fresh_.entry_count() * kBytesPerEntry;
}

StreamingSliceSampler::SavedStream StreamingSliceSampler::Save(size_t stream) const {
  const Stream& state = streams_[stream];
  return {state.trajectories.Save(),
          state.trajectories.open().start,
          state.window_start,
          state.ended,
          state.id,
          fresh_.Save(stream)};
}

void StreamingSliceSampler::Restore(size_t stream, Range held, const SavedStream& saved) {
  ResetStream(stream, held.start);
  Stream& state = streams_[stream];
  state.trajectories.Restore(saved.trajectories, {saved.trajectory_start, held.stop});
  state.window_start = saved.window_start;
  state.ended = saved.ended;
  state.id = saved.id;
  fresh_.Restore(stream, saved.fresh);
  if (prioritized()) {
    state.priorities.Append(held.size(), [&](int64_t) { return largest_weight_; });
    for (const auto& [start, stop] : saved.trajectories) {
      state.priorities.SetValid({start, start + options_.rules.CountSlices(stop - start)}, true);
    }
  }
  RefreshShare(stream);
}

std::vector<double> StreamingSliceSampler::SaveWeights(size_t stream, Range records) const {
  std::vector<double> weights(records.size());
  for (int64_t i = 0; i < records.size(); ++i) {
    weights[i] = streams_[stream].priorities.Weight(records.start + i);
  }
  return weights;
}

void StreamingSliceSampler::RestoreWeights(size_t stream, int64_t position,
                                           std::span<const double> weights) {
  streams_[stream].priorities.SetWeights(position, weights);
  RefreshShare(stream);
}

void StreamingSliceSampler::RestoreTotals(int64_t fresh_dropped, double largest_weight) {
  fresh_dropped_ = fresh_dropped;
  largest_weight_ = largest_weight;
}

}  // namespace replayring
