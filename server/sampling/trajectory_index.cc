#include "server/sampling/trajectory_index.h"

#include <algorithm>

#include "absl/random/distributions.h"

namespace replayring {

int64_t TrajectoryIndex::slice_count() const {
  if (entries_.empty()) return 0;
  return entries_.back().slices_before + Count(entries_.back()) - entries_.front().slices_before;
}

void TrajectoryIndex::Extend(int64_t records) {
  open_.stop += records;
  if (!entries_.empty() && entries_.back().records.start == open_.start) {
    entries_.back().records = open_;
  } else if (rules_.CountSlices(open_.size()) > 0) {
    const Entry previous = entries_.empty() ? Entry{} : entries_.back();
    entries_.push_back({open_, previous.slices_before + Count(previous)});
  }
}

Range TrajectoryIndex::EvictBefore(int64_t position) {
  open_.start = std::max(open_.start, position);
  while (!entries_.empty() && entries_.front().records.stop <= position) entries_.pop_front();
  if (entries_.empty() || entries_.front().records.start >= position) return {};
  if (rules_.episodes) {
    entries_.pop_front();
    return {};
  }

  Entry& first = entries_.front();
  first.slices_before += Count(first);
  first.records.start = position;
  first.slices_before -= Count(first);
  const Range left = first.records;
  if (Count(first) == 0) entries_.pop_front();
  return left;
}

Range TrajectoryIndex::DrawTrajectory(Random& random) const {
  return entries_[absl::Uniform<size_t>(random, 0, entries_.size())].records;
}

Range TrajectoryIndex::DrawSlice(Random& random) const {
  if (entries_.size() == 1) {
    return rules_.SliceAt(entries_.front().records,
                          absl::Uniform<int64_t>(random, 0, Count(entries_.front())));
  }
  const int64_t number =
      entries_.front().slices_before + absl::Uniform<int64_t>(random, 0, slice_count());
  const auto entries = entries_.items();
  const Entry& entry = *(std::ranges::upper_bound(entries, number, {}, &Entry::slices_before) - 1);
  return rules_.SliceAt(entry.records, number - entry.slices_before);
}

Range TrajectoryIndex::TrajectoryAt(int64_t position) const {
  const auto entries = entries_.items();
  const auto stop = [](const Entry& entry) { return entry.records.stop; };
  return std::ranges::upper_bound(entries, position, {}, stop)->records;
}

}  // namespace replayring
