#include "server/table/room.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "server/schema/options.h"
#include "server/schema/queue_options.h"

namespace replayring {
namespace {

class RoomMaker {
 public:
  RoomMaker(TableState& table, const Chunk& chunk)
      : store_(table.store), limits_(store_.options()), chunk_(chunk) {
    for (const auto& view : table.views.all()) {
      if (BlocksWrites(view->options())) blocking_.push_back(view.get());
    }
  }

  // Returns how many of the rows fit, after those that it has been given before.
  int64_t Fit(const Placement& rows) {
    Stream& stream = *rows.stream;
    int64_t& added = added_[&stream];
    const int64_t past_capacity = stream.ring.end() + added - limits_.stream_capacity();
    int64_t count = std::min(rows.count, NeedIn(stream).position - past_capacity);
    for (int64_t i = 0; HasTableLimit(limits_) && i < count; ++i) {
      store_.EvictAndNote(stream, past_capacity + i + 1);
      if (!FitInTable(store_.schema()->stored.record_bytes() +
                      chunk_.TextBytes(rows.first_row + i, 1)))
        count = i;
    }
    added += count;
    return count;
  }

  // For a stream of which no row fits: a view that can make room by moving on.
  absl::StatusOr<const View*> ViewToWaitFor(const Stream& stream) const {
    const Need need = NeedIn(stream);
    if (stream.ring.end() - need.position >= limits_.stream_capacity()) {
      if (!need.is_incomplete) return need.view;
      return Error(Reason::kTooLarge, "an episode of stream ", Quote(stream.name),
                   " can never fit: it is longer than the stream_capacity of ",
                   limits_.stream_capacity(), ", and view ", Quote(need.view->name()),
                   " needs all of it");
    }
    for (const View* view : blocking_) {
      if (view->queue()->units.has_unsettled()) return view;
    }
    return Error(
        Reason::kTooLarge, "a record of stream ", Quote(stream.name),
        " can never fit: unfinished episodes or windows, which view ", Quote(blocking_[0]->name()),
        " needs, fill max_records or max_bytes. Raise the limit, or give them up with end_streams");
  }

 private:
  // The first record of a stream that a view still needs.
  struct Need {
    int64_t position;
    const View* view;
    bool is_incomplete;
  };

  Need NeedIn(const Stream& stream) const {
    Need first{stream.ring.end(), blocking_[0], true};
    for (const View* view : blocking_) {
      const std::optional<int64_t> unit = view->queue()->units.FirstUnsettled(stream.slot);
      const int64_t position = unit.value_or(view->FirstIncomplete(stream));
      if (position < first.position) first = {position, view, !unit};
    }
    return first;
  }

  bool HasSpareRecord(const Stream& stream) const {
    return stream.ring.oldest() < NeedIn(stream).position;
  }

  // The one with the table's oldest record, or if that is needed, any other. Null if there is none.
  Stream* FindSpareRecord() {
    if (store_.size() == 0) return nullptr;
    if (Stream& oldest = store_.StreamOfOldest(); HasSpareRecord(oldest)) return &oldest;
    for (; next_slot_ < store_.streams().slot_count(); ++next_slot_) {
      Stream* stream = store_.streams().FindBySlot(next_slot_);
      if (stream != nullptr && HasSpareRecord(*stream)) return stream;
    }
    return nullptr;
  }

  bool FitInTable(size_t bytes) {
    const int64_t all_bytes = added_bytes_ + static_cast<int64_t>(bytes);
    while ((limits_.has_max_records() && store_.size() + added_records_ >= limits_.max_records()) ||
           (limits_.has_max_bytes() && store_.bytes() + all_bytes > limits_.max_bytes())) {
      Stream* stream = FindSpareRecord();
      if (stream == nullptr) return false;
      store_.EvictAndNote(*stream, stream->ring.oldest() + 1);
    }
    ++added_records_;
    added_bytes_ = all_bytes;
    return true;
  }

  RecordStore& store_;
  const v1::TableOptions& limits_;
  const Chunk& chunk_;
  std::vector<const View*> blocking_;
  absl::flat_hash_map<const Stream*, int64_t> added_;
  int64_t added_records_ = 0;
  int64_t added_bytes_ = 0;
  // The streams before it have no spare record.
  size_t next_slot_ = 0;
};

}  // namespace

Attempt<std::vector<Placement>> MakeRoom(const Table::Lock& lock, const Chunk& chunk,
                                         std::span<const Placement> placements,
                                         const Caller& caller) {
  RoomMaker maker(*lock, chunk);
  std::vector<Placement> fitting;
  for (const Placement& rows : placements) {
    const int64_t count = maker.Fit(rows);
    if (count > 0) fitting.push_back({rows.stream, rows.first_row, count});
    if (count < rows.count) break;
  }
  if (HasTableLimit(lock->store.options())) lock.CommitEvictions();
  if (!fitting.empty()) return fitting;
  RR_ASSIGN_OR_RETURN(const View* view, maker.ViewToWaitFor(*placements[0].stream));
  return lock->views.Block(*view, caller);
}

}  // namespace replayring
