#include "server/records/shrinking.h"

#include <algorithm>

#include "server/schema/options.h"

namespace replayring {

int64_t Shrinking::CountExcess() const {
  int64_t over_capacity = 0;
  if (limits_.stream_capacity() < store_.options().stream_capacity()) {
    for (const Stream* stream : store_.streams().All()) {
      over_capacity += std::max<int64_t>(stream->ring.size() - limits_.stream_capacity(), 0);
    }
  }
  return std::max(over_capacity, store_.ExcessOver(limits_, added_bytes_));
}

void Shrinking::Evict(Stream& stream, int64_t position) {
  if (guessed_order_) guessed_order_->DropBefore(stream.slot, position);
  store_.EvictAndNote(stream, position);
}

bool Shrinking::Step() {
  // Fewer if they are large, since freeing their blocks takes longest.
  const int64_t step = store_.size() > 0
                           ? std::clamp<int64_t>((16 << 20) / (store_.record_bytes() + 1), 1, 2048)
                           : 1;
  int64_t left = step;
  for (; left > 0 && slot_ < store_.streams().slot_count(); --left) {
    Stream* stream = store_.streams().FindBySlot(slot_);
    const int64_t excess = stream != nullptr ? stream->ring.size() - limits_.stream_capacity() : 0;
    const int64_t count = std::clamp<int64_t>(excess, 0, left);
    if (count > 0) Evict(*stream, stream->ring.oldest() + count);
    if (count >= excess) ++slot_;
    left -= count;
  }
  while (left > 0) {
    const int64_t count = std::min(left, store_.ExcessOver(limits_, added_bytes_));
    if (count <= 0) break;
    if (!HasTableLimit(store_.options()) && (!guessed_order_ || guessed_order_->size() == 0)) {
      guessed_order_ = store_.GuessEvictionOrder();
    }
    const ArrivalQueue& order = guessed_order_ ? *guessed_order_ : store_.eviction_order_;
    for (const ArrivalQueue::Run& run : order.Peek(count)) {
      Evict(store_.streams().AtSlot(run.stream), run.position + run.count);
    }
    left -= count;
  }
  return left <= 0;
}

}  // namespace replayring
