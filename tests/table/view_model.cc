#include "tests/table/view_model.h"

#include <algorithm>
#include <cmath>

namespace replayring {
namespace {

bool GoesByEpisode(const v1::TableOptions& o) {
  return o.episodes() || (o.has_slice_len() && !o.cross_episodes());
}

auto BoundaryRules(const v1::TableOptions& o) {
  return std::pair(GoesByEpisode(o), o.has_traj_key());
}

auto CuttingRules(const v1::TableOptions& o) {
  return std::tuple(BoundaryRules(o), std::max<int64_t>(o.slice_len(), 1), o.episodes(), o.fresh());
}

// A change to any of these needs a new index.
auto IndexRules(const v1::TableOptions& o) {
  return std::tuple(CuttingRules(o), o.strict_length(), o.span_left(), o.span_right(), o.fallback(),
                    o.priority_alpha());
}

auto PacingRules(const v1::TableOptions& o) {
  return std::tuple(o.min_size(), o.samples_per_insert(), o.ratio_tolerance());
}

}  // namespace

SliceId IdOf(const v1::Slices& slices, int index) {
  return {slices.stream_names(static_cast<int>(slices.streams(index))), slices.starts(index),
          slices.lengths(index)};
}

ViewModel::ViewModel(const v1::TableOptions& options, const ModelStreams& streams) {
  for (const auto& [name, stream] : streams) inserted += std::ssize(stream.records);
  AlterPacing(options);
  options_ = options;
  Build(streams, nullptr);
}

void ViewModel::AlterPacing(const v1::TableOptions& options) {
  const double tolerance = options.ratio_tolerance();
  surplus_ = inserted >= options_.min_size() && options_.has_samples_per_insert()
                 ? std::clamp(surplus_, -tolerance, tolerance)
                 : 0;
  if (inserted < options.min_size())
    surplus_ = static_cast<double>(inserted - options.min_size()) * options.samples_per_insert();
}

void ViewModel::Alter(const v1::TableOptions& options, const ModelStreams& streams) {
  const ViewModel earlier = *this;
  if (PacingRules(options) != PacingRules(options_)) AlterPacing(options);
  options_ = options;
  if (IndexRules(options) == IndexRules(earlier.options_)) return;
  Build(streams, &earlier);
  dropped = earlier.dropped;
  skipped = earlier.skipped;
  if (CuttingRules(options) != CuttingRules(earlier.options_)) return;
  fresh = earlier.fresh;
  for (const auto& [name, before] : earlier.progress_)
    progress_[name].window_size = before.window_size;
}

void ViewModel::Clear(const v1::TableOptions& options, const ModelStreams& streams) {
  const ViewModel earlier = std::exchange(*this, ViewModel(options, {}));
  epoch = earlier.epoch;
  Build(streams, &earlier);
}

bool ViewModel::KnowsEpisodeStart(const std::string& name, int64_t position) const {
  if (!options_.episodes() || !progress_.contains(name)) return false;
  const Progress& progress = progress_.at(name);
  return (progress.knows_start && progress.end - progress.unit_size == position) ||
         std::ranges::any_of(units_, [&](const SliceId& unit) {
           return std::get<0>(unit) == name && std::get<1>(unit) == position;
         });
}

void ViewModel::Build(const ModelStreams& streams, const ViewModel* earlier) {
  progress_.clear();
  fresh.clear();
  units_.clear();
  epoch_left.clear();
  if (options_.fallback() != v1::FALLBACK_EPOCH) epoch = 0;
  // By distance from the stream's end, furthest first, then by half and by slot.
  std::map<std::tuple<int64_t, int, size_t>, std::pair<std::string, ModelRecord>> order;
  for (const auto& [name, stream] : streams) {
    Progress& progress = progress_[name] = {.end = stream.oldest(), .knows_start = false};
    if (earlier != nullptr && earlier->progress_.contains(name)) {
      progress.served_to = earlier->progress_.at(name).served_to;
      if (BoundaryRules(options_) == BoundaryRules(earlier->options_)) {
        if (stream.records.empty()) progress.last = earlier->progress_.at(name).last;
        progress.knows_start = earlier->KnowsEpisodeStart(name, stream.oldest()) ||
                               progress.last.value_or(Step()).done;
      }
    }
    for (const ModelRecord& record : stream.records) {
      for (const int half : {0, 1})
        order[{record.position - stream.end, half, stream.slot}] = {name, record};
    }
  }
  for (const auto& [rank, entry] : order)
    std::get<1>(rank) == 0 ? Approach(entry.first, entry.second) : Take(entry.first, entry.second);
  for (const auto& [name, stream] : streams) {
    if (stream.gap) LeaveGap(name);
  }
}

void ViewModel::EndUnit(const std::string& name, bool is_finished) {
  Progress& progress = progress_[name];
  progress.window_size = 0;
  const int64_t size = std::exchange(progress.unit_size, 0);
  const bool knew_start = std::exchange(progress.knows_start, true);
  if (!options_.episodes()) return;
  skipped += knew_start ? 0 : 1;
  if (!knew_start || size == 0) return;
  const SliceId episode{name, progress.end - size, size};
  if (is_finished) units_.insert(episode);
  if (!options_.fresh() || progress.end - size < progress.served_to) return;
  is_finished ? fresh.push_back(episode) : void(++dropped);
}

void ViewModel::Approach(const std::string& name, const ModelRecord& record) {
  if (record.after_gap) EndUnit(name, /*is_finished=*/false);
  if (!GoesByEpisode(options_)) return;
  const std::optional<Step> last = progress_[name].last;
  if (options_.has_traj_key() && last && last->episode != record.step.episode)
    EndUnit(name, /*is_finished=*/true);
  if (record.step.is_init) EndUnit(name, /*is_finished=*/false);
}

void ViewModel::Take(const std::string& name, const ModelRecord& record) {
  Progress& progress = progress_[name];
  progress.last = record.step;
  progress.end = record.position + 1;
  ++progress.unit_size;
  if (!options_.episodes()) {
    const SliceId window{name, progress.end - length(), length()};
    if (progress.unit_size % length() == 0) units_.insert(window);
    const bool is_fresh = options_.fresh() && record.position >= progress.served_to;
    if (is_fresh && ++progress.window_size % length() == 0) fresh.push_back(window);
  }
  if (GoesByEpisode(options_) && record.step.done) EndUnit(name, /*is_finished=*/true);
}

void ViewModel::Append(const std::string& name, const ModelRecord& record) {
  Approach(name, record);
  Take(name, record);
  if (largest_priority_ != 1) priorities_[{name, record.position}] = largest_priority_;
  ++inserted;
  surplus_ += options_.samples_per_insert();
}

void ViewModel::LeaveGap(const std::string& name) { EndUnit(name, /*is_finished=*/false); }

void ViewModel::DropStream(const std::string& name) {
  const auto is_of_stream = [&](const SliceId& slice) { return std::get<0>(slice) == name; };
  std::erase_if(fresh, is_of_stream);
  std::erase_if(units_, is_of_stream);
  std::erase_if(epoch_left, is_of_stream);
  std::erase_if(priorities_, [&](const auto& entry) { return entry.first.first == name; });
  progress_.erase(name);
}

void ViewModel::DropEvicted(const ModelStreams& streams) {
  const auto is_evicted = [&](const SliceId& slice) {
    return std::get<1>(slice) < streams.at(std::get<0>(slice)).oldest();
  };
  dropped += static_cast<int64_t>(std::erase_if(fresh, is_evicted));
  std::erase_if(units_, is_evicted);
  std::erase_if(epoch_left, is_evicted);
}

void ViewModel::SetPriority(const std::string& name, int64_t position, double priority) {
  priorities_[{name, position}] = priority;
  largest_priority_ = std::max(largest_priority_, priority);
}

void ViewModel::ForgetPriorities() {
  priorities_.clear();
  largest_priority_ = 1;
}

std::vector<std::vector<ModelRecord>> ViewModel::Trajectories(const ModelStream& stream) const {
  std::vector<std::vector<ModelRecord>> trajectories;
  for (const ModelRecord& record : stream.records) {
    bool starts = trajectories.empty() || record.after_gap;
    if (!starts && GoesByEpisode(options_)) {
      const Step& previous = trajectories.back().back().step;
      starts = options_.has_traj_key() ? previous.episode != record.step.episode : previous.done;
    }
    if (starts) trajectories.emplace_back();
    trajectories.back().push_back(record);
  }
  return trajectories;
}

// Slides a window over the trajectory, and keeps what is inside if that is long enough.
std::vector<SliceId> ViewModel::SlicesOf(const std::string& name,
                                         const std::vector<ModelRecord>& trajectory,
                                         bool with_span) const {
  const int64_t size = std::ssize(trajectory);
  if (options_.strict_length() && size < length()) return {};
  const int64_t window = std::min(size, length());
  std::vector<SliceId> slices;
  for (int64_t offset = 1 - window; offset < size; ++offset) {
    const int64_t start = std::max<int64_t>(offset, 0);
    const int64_t kept = std::min(offset + window, size) - start;
    const int64_t span = offset < 0 ? options_.span_left() : options_.span_right();
    if (kept == window || (with_span && kept >= length() - span)) {
      slices.emplace_back(name, trajectory[start].position, kept);
    }
  }
  return slices;
}

double ViewModel::WeightOf(const SliceId& slice) const {
  const auto found = priorities_.find({std::get<0>(slice), std::get<1>(slice)});
  return found != priorities_.end() ? std::pow(found->second + 1e-8, options_.priority_alpha()) : 1;
}

std::map<SliceId, double> ViewModel::Fallback(const ModelStreams& streams) const {
  std::map<SliceId, double> chances;
  if (options_.fallback() == v1::FALLBACK_NONE || options_.fallback() == v1::FALLBACK_EPOCH)
    return chances;
  for (const auto& [name, stream] : streams) {
    if (options_.episodes()) break;
    const auto trajectories = Trajectories(stream);
    double whole_slices = 0;
    double eligible = 0;
    for (const auto& trajectory : trajectories) {
      const size_t count = SlicesOf(name, trajectory, false).size();
      whole_slices += static_cast<double>(count);
      eligible += count > 0 ? 1 : 0;
    }
    for (const auto& trajectory : trajectories) {
      const std::vector<SliceId> slices = SlicesOf(name, trajectory, true);
      for (const SliceId& slice : slices) {
        chances[slice] += options_.fallback() == v1::FALLBACK_TRAJECTORY
                              ? whole_slices / eligible / static_cast<double>(slices.size())
                              : WeightOf(slice);
      }
    }
  }
  if (options_.episodes()) {
    for (const SliceId& episode : units_) chances[episode] = WeightOf(episode);
  }
  double total = 0;
  for (const auto& [slice, weight] : chances) total += weight;
  for (auto& [slice, weight] : chances) weight /= total;
  return chances;
}

bool ViewModel::HasFallback(const ModelStreams& streams) const {
  return options_.fallback() == v1::FALLBACK_EPOCH ? !units_.empty() : !Fallback(streams).empty();
}

bool ViewModel::HoldsBackWrites(const ModelStreams& streams) const {
  return options_.has_samples_per_insert() && surplus_ >= options_.ratio_tolerance() &&
         HasFallback(streams);
}

std::optional<int64_t> ViewModel::Admit(const SampleRequest& request, const ModelStreams& streams) {
  if (request.epoch && (*request.epoch < epoch || (*request.epoch == epoch && epoch_left.empty())))
    return 0;
  const int64_t queued = std::ssize(fresh);
  const bool has_fallback = HasFallback(streams);
  if (inserted < options_.min_size() ||
      (options_.has_samples_per_insert() && surplus_ <= -options_.ratio_tolerance()) ||
      (!has_fallback && queued < request.at_least.value_or(request.slices)))
    return std::nullopt;
  if (options_.fallback() != v1::FALLBACK_EPOCH)
    return has_fallback ? request.slices : std::min(request.slices, queued);
  const uint64_t wanted = request.epoch.value_or(epoch_left.empty() ? epoch + 1 : epoch);
  if (std::exchange(epoch, wanted) < wanted) epoch_left = units_;
  if (request.epoch && epoch_left.empty()) return 0;
  return std::min(request.slices, queued + std::ssize(epoch_left));
}

void ViewModel::Serve(const v1::Slices& slices) {
  for (int i = 0; i < slices.starts_size(); ++i) {
    const SliceId slice = IdOf(slices, i);
    const auto& [name, start, size] = slice;
    sampled += size;
    surplus_ -= static_cast<double>(size);
    if (i < slices.fresh_count()) {
      std::erase(fresh, slice);
      progress_[name].served_to = start + size;
    } else {
      epoch_left.erase(slice);
    }
  }
}

}  // namespace replayring
