#include "server/sampling/fresh_queue.h"

#include <algorithm>
#include <limits>

namespace replayring {

void FreshQueue::Reset(size_t slot, int64_t end) {
  if (slot >= streams_.size()) streams_.resize(slot + 1);
  streams_[slot] = {end, {end, end}, end};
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

void FreshQueue::PushEpisode(size_t slot, int64_t first, int64_t arrival) {
  if (first >= streams_[slot].served_to) windows_.Push({slot, first, 1}, arrival);
}

int64_t FreshQueue::FirstUnserved(size_t slot) const {
  // Windows that have been put back lie before those that were served.
  const int64_t served_to = streams_[slot].served_to;
  return std::min(served_to, windows_.Front(slot).value_or(served_to));
}

void FreshQueue::NoteServed(size_t slot, int64_t position) {
  streams_[slot].served_to = std::max(streams_[slot].served_to, position);
}

void FreshQueue::Follow(const FreshQueue& earlier) {
  dropped_ = earlier.dropped_;
  for (size_t slot = 0; slot < std::min(streams_.size(), earlier.streams_.size()); ++slot) {
    const int64_t unserved = earlier.FirstUnserved(slot);
    Range& unfinished = streams_[slot].unfinished;
    windows_.DropBefore(slot, unserved);
    unfinished.start = std::clamp(unserved, unfinished.start, unfinished.stop);
    NoteServed(slot, unserved);
  }
}

void FreshQueue::CutLike(const FreshQueue& other) {
  for (size_t slot = 0; slot < std::min(streams_.size(), other.streams_.size()); ++slot)
    streams_[slot].unfinished.start = other.streams_[slot].unfinished.start;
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
    NoteServed(run.stream, stop);
    taken.push_back(run);
  }
}

void FreshQueue::PutBack(const Runs& taken) {
  windows_.PutBack(taken);
  for (const ArrivalQueue::Run& run : taken) EvictBefore(run.stream, streams_[run.stream].oldest);
}

void FreshQueue::Save(size_t slot, disk::Checkpoint::Stream& saved) const {
  saved.set_window_start(streams_[slot].unfinished.start);
  saved.set_served_to(streams_[slot].served_to);
  saved.mutable_fresh()->Add(windows_.Save(slot).begin(), windows_.Save(slot).end());
}

void FreshQueue::Restore(size_t slot, Range held, const disk::Checkpoint::Stream& saved) {
  // Format 1 does not say how far the stream was served.
  streams_[slot] = {held.start,
                    {saved.window_start(), held.stop},
                    saved.has_served_to() ? saved.served_to() : saved.window_start()};
  windows_.Restore(slot, {saved.fresh().data(), static_cast<size_t>(saved.fresh_size())});
}

}  // namespace replayring
