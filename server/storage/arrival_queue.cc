#include "server/storage/arrival_queue.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <queue>
#include <set>

namespace replayring {
namespace {

int64_t DivideUp(int64_t value, int64_t divisor) { return (value - 1) / divisor + 1; }

// The next item of a stream that Peek has begun to take from.
struct Cursor {
  int64_t arrival;
  size_t stream;
  size_t entry = 0;
  int64_t taken = 0;

  bool operator>(const Cursor& other) const {
    return std::pair(arrival, stream) > std::pair(other.arrival, other.stream);
  }
};

}  // namespace

bool ArrivalQueue::Merge(Entry& last, const Entry& next) const {
  const int64_t step = next.arrival - (last.arrival + (last.count - 1) * last.arrival_step);
  if (next.position != last.position + last.count * item_length_ ||
      (last.count > 1 && step != last.arrival_step) ||
      (next.count > 1 && step != next.arrival_step)) {
    return false;
  }
  last.arrival_step = step;
  last.count += next.count;
  return true;
}

void ArrivalQueue::Add(size_t stream, const Entry& entry) {
  if (stream >= streams_.size()) streams_.resize(stream + 1);
  SlidingVector<Entry>& entries = streams_[stream];
  if (entries.empty()) fronts_.emplace(entry.arrival, stream);
  if (entries.empty() || !Merge(entries.back(), entry)) {
    entries.push_back(entry);
    ++entry_count_;
  }
  size_ += entry.count;
}

void ArrivalQueue::Push(const Run& run, int64_t arrival) {
  if (run.count > 0) Add(run.stream, {run.position, run.count, arrival, item_length_});
}

void ArrivalQueue::PutBack(std::vector<Run> runs) {
  std::set<size_t> streams;
  for (const Run& run : runs) streams.insert(run.stream);
  for (const size_t stream : streams) {
    for (const Entry& entry : streams_[stream].items()) {
      runs.push_back({stream, entry.position, entry.count, entry.arrival, entry.arrival_step});
    }
    DropBefore(stream, std::numeric_limits<int64_t>::max());
  }
  std::ranges::sort(runs, {}, &Run::position);
  for (const Run& run : runs)
    Add(run.stream, {run.position, run.count, run.arrival, run.arrival_step});
}

std::span<const int64_t> ArrivalQueue::Save(size_t stream) const {
  static_assert(sizeof(Entry) == 4 * sizeof(int64_t));
  if (stream >= streams_.size()) return {};
  const std::span<const Entry> entries = streams_[stream].items();
  return {reinterpret_cast<const int64_t*>(entries.data()), 4 * entries.size()};
}

void ArrivalQueue::Restore(size_t stream, std::span<const int64_t> numbers) {
  for (; numbers.size() >= 4; numbers = numbers.subspan(4)) {
    Add(stream, {numbers[0], numbers[1], numbers[2], numbers[3]});
  }
}

int64_t ArrivalQueue::DropBefore(size_t stream, int64_t position) {
  if (stream >= streams_.size()) return 0;
  SlidingVector<Entry>& entries = streams_[stream];
  if (entries.empty() || entries.front().position >= position) return 0;
  fronts_.erase({entries.front().arrival, stream});
  int64_t dropped = 0;
  while (!entries.empty() && entries.front().position < position) {
    Entry& entry = entries.front();
    const int64_t count = std::min(entry.count, DivideUp(position - entry.position, item_length_));
    entry.position += count * item_length_;
    entry.arrival += count * entry.arrival_step;
    entry.count -= count;
    dropped += count;
    if (entry.count > 0) break;
    entries.pop_front();
    --entry_count_;
  }
  if (!entries.empty()) fronts_.emplace(entries.front().arrival, stream);
  size_ -= dropped;
  return dropped;
}

std::vector<ArrivalQueue::Run> ArrivalQueue::Peek(int64_t count) const {
  constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
  std::priority_queue<Cursor, std::vector<Cursor>, std::greater<>> begun;
  auto untouched = fronts_.begin();
  const auto next_begun = [&] { return begun.empty() ? kNever : begun.top().arrival; };
  const auto next_untouched = [&] {
    return untouched == fronts_.end() ? kNever : untouched->first;
  };

  std::vector<Run> runs;
  for (int64_t left = std::min(count, size_); left > 0; left -= runs.back().count) {
    if (untouched != fronts_.end() &&
        (begun.empty() || begun.top() > Cursor{untouched->first, untouched->second})) {
      begun.push({untouched->first, untouched->second});
      ++untouched;
    }
    Cursor cursor = begun.top();
    begun.pop();
    const SlidingVector<Entry>& entries = streams_[cursor.stream];
    const Entry& entry = entries[cursor.entry];
    const int64_t until_rival =
        std::max<int64_t>(std::min(next_begun(), next_untouched()) - cursor.arrival, 1);
    const int64_t taken =
        std::min({left, entry.count - cursor.taken, DivideUp(until_rival, entry.arrival_step)});
    runs.push_back({cursor.stream, entry.position + cursor.taken * item_length_, taken,
                    cursor.arrival, entry.arrival_step});

    cursor.taken += taken;
    if (cursor.taken < entry.count) {
      cursor.arrival += taken * entry.arrival_step;
      begun.push(cursor);
    } else if (cursor.entry + 1 < entries.size()) {
      begun.push({entries[cursor.entry + 1].arrival, cursor.stream, cursor.entry + 1});
    }
  }
  return runs;
}

}  // namespace replayring
