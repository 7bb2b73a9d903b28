#include "server/sampling/fresh_queue.h"

#include <limits>

namespace replayring {

void FreshQueue::Reset(size_t slot, int64_t end) {
  if (slot >= streams_.size()) streams_.resize(slot + 1);
  streams_[slot] = {end, {end, end}};
  windows_.DropBefore(slot, std::numeric_limits<int64_t>::max());
}

void FreshQueue::Extend(size_t slot, int64_t count, int64_t arrivals) {
  Range& unfinished = streams_[slot].unfinished;
  unfinished.stop += count;
  const int64_t completed = unfinished.size() / length_;
  // A window arrives with its last record.
  windows_.Push({slot, unfinished.start, completed}, arrivals - (unfinished.size() - length_) - 1);
  unfinished.start += completed * length_;
}

void FreshQueue::Skip(size_t slot, int64_t count) {
  Range& unfinished = streams_[slot].unfinished;
  unfinished.start = unfinished.stop += count;
}

void FreshQueue::EvictBefore(size_t slot, int64_t position) {
  streams_[slot].oldest = position;
  dropped_ += windows_.DropBefore(slot, position);
}

void FreshQueue::Take(int64_t count, std::vector<Slice>& slices, Runs& taken) {
  for (const ArrivalQueue::Run& run : windows_.Peek(count)) {
    const int64_t stop = run.position + run.count * length_;
    for (int64_t start = run.position; start < stop; start += length_) {
      slices.push_back({run.stream, {start, start + length_}});
    }
    windows_.DropBefore(run.stream, stop);
    taken.push_back(run);
  }
}

void FreshQueue::PutBack(const Runs& taken) {
  windows_.PutBack(taken);
  for (const ArrivalQueue::Run& run : taken) EvictBefore(run.stream, streams_[run.stream].oldest);
}

void FreshQueue::Restore(size_t slot, Range held, int64_t window_start,
                         std::span<const int64_t> windows) {
  streams_[slot] = {held.start, {window_start, held.stop}};
  windows_.Restore(slot, windows);
}

}  // namespace replayring
