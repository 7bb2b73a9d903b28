#include "tests/table/model.h"

#include <algorithm>
#include <cmath>

namespace replayring {

void Model::Append(const std::string& name, const Step& step) {
  Stream& stream = streams[name];
  const bool new_id = options_.has_traj_key() && step.episode != stream.last.episode;
  if (stream.gap || (by_episode() && (stream.last.done || new_id || step.is_init))) {
    stream.window_size = 0;
  }
  stream.records.push_back({step, stream.end++, arrivals_++, stream.gap, largest_priority_});
  stream.gap = false;
  stream.last = step;
  if (++stream.window_size == length()) {
    if (options_.fresh()) fresh.emplace_back(name, stream.end - length(), length());
    stream.window_size = 0;
  }
  if (std::ssize(stream.records) > options_.stream_capacity()) stream.records.pop_front();
  Evict();
  dropped += static_cast<int64_t>(std::erase_if(fresh, [&](const SliceId& window) {
    return Find(std::get<0>(window), std::get<1>(window)) == nullptr;
  }));
}

void Model::Evict() {
  while ((options_.has_max_records() && size() > options_.max_records()) ||
         (options_.has_max_bytes() && bytes() > options_.max_bytes())) {
    const auto age = [](const auto& entry) {
      return entry.second.records.empty() ? INT64_MAX : entry.second.records.front().arrival;
    };
    std::ranges::min_element(streams, {}, age)->second.records.pop_front();
  }
}

void Model::DropStream(const std::string& name) {
  streams.erase(name);
  std::erase_if(fresh, [&](const SliceId& window) { return std::get<0>(window) == name; });
}

void Model::Clear() {
  for (auto& [name, stream] : streams) {
    stream.records.clear();
    stream.gap = true;
  }
  fresh.clear();
  dropped = 0;
  largest_priority_ = 1;
}

Model::Record* Model::Find(const std::string& name, int64_t position) {
  std::deque<Record>& records = streams[name].records;
  const auto found = std::ranges::find(records, position, &Record::position);
  return found == records.end() ? nullptr : &*found;
}

void Model::SetPriority(Record& record, double priority) {
  record.priority = priority;
  largest_priority_ = std::max(largest_priority_, priority);
}

int64_t Model::size() const {
  int64_t size = 0;
  for (const auto& [name, stream] : streams) size += std::ssize(stream.records);
  return size;
}

int64_t Model::bytes() const {
  static const size_t kFixed = Ok(Schema::Of(MakeRecords({}), 1)).record_bytes();
  size_t bytes = 0;
  for (const auto& [name, stream] : streams) {
    for (const Record& record : stream.records) bytes += kFixed + TextOf(record.step.value).size();
  }
  return static_cast<int64_t>(bytes);
}

std::vector<std::vector<Model::Record>> Model::Trajectories(const Stream& stream) const {
  std::vector<std::vector<Record>> trajectories;
  for (const Record& record : stream.records) {
    bool starts = trajectories.empty() || record.after_gap;
    if (!starts && by_episode()) {
      const Step& previous = trajectories.back().back().step;
      starts = options_.has_traj_key() ? previous.episode != record.step.episode : previous.done;
    }
    if (starts) trajectories.emplace_back();
    trajectories.back().push_back(record);
  }
  return trajectories;
}

// Slides a window over the trajectory, and keeps what is inside if that is long enough.
std::vector<Model::SliceId> Model::SlicesOf(const std::string& name,
                                            const std::vector<Record>& trajectory,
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

std::map<Model::SliceId, double> Model::Fallback() const {
  std::map<SliceId, double> chances;
  if (options_.fallback() == v1::FALLBACK_NONE) return chances;
  for (const auto& [name, stream] : streams) {
    double whole_slices = 0;
    double eligible = 0;
    for (const auto& trajectory : Trajectories(stream)) {
      whole_slices += static_cast<double>(SlicesOf(name, trajectory, false).size());
      eligible += SlicesOf(name, trajectory, false).empty() ? 0 : 1;
    }
    for (const auto& trajectory : Trajectories(stream)) {
      const std::vector<SliceId> slices = SlicesOf(name, trajectory, true);
      for (const SliceId& slice : slices) {
        const double priority = trajectory[std::get<1>(slice) - trajectory[0].position].priority;
        double weight = 1;
        if (options_.fallback() == v1::FALLBACK_TRAJECTORY) {
          weight = whole_slices / eligible / static_cast<double>(slices.size());
        } else if (options_.fallback() == v1::FALLBACK_PRIORITY) {
          weight = std::pow(priority + 1e-8, options_.priority_alpha());
        }
        chances[slice] += weight;
      }
    }
  }
  double total = 0;
  for (const auto& [slice, weight] : chances) total += weight;
  for (auto& [slice, weight] : chances) weight /= total;
  return chances;
}

std::vector<int64_t> Model::ValuesOf(const std::string& name) {
  std::vector<int64_t> values;
  for (const Record& record : streams[name].records) values.push_back(record.step.value);
  return values;
}

Model::SliceId IdOf(const v1::Slices& slices, int index) {
  return {slices.stream_names(static_cast<int>(slices.streams(index))), slices.starts(index),
          slices.lengths(index)};
}

void CheckSlices(const v1::Slices& slices, Model& model,
                 const std::map<Model::SliceId, double>& fallback) {
  ASSERT_EQ(slices.fresh_count(), std::min<size_t>(slices.starts_size(), model.fresh.size()));
  double rarest = 1;
  for (const auto& [slice, chance] : fallback) rarest = std::min(rarest, chance);
  for (int i = 0; i < slices.starts_size(); ++i) {
    const Model::SliceId slice = IdOf(slices, i);
    double weight = 1;
    if (i < slices.fresh_count()) {
      ASSERT_EQ(slice, model.fresh.front());
      model.fresh.pop_front();
    } else {
      ASSERT_TRUE(fallback.contains(slice)) << testing::PrintToString(slice);
      weight = std::pow(fallback.at(slice) / rarest, -model.options().priority_beta());
    }
    if (!slices.weights().empty()) {
      ASSERT_NEAR(slices.weights(i), weight, 1e-6);
    }
  }
}

}  // namespace replayring
