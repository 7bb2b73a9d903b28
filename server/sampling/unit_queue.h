#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/functional/function_ref.h"
#include "replayring/disk/format.pb.h"
#include "server/storage/range.h"

namespace replayring {

// Where each unit of a view is on its way: awaited, queued, leased, or settled for good. Unlike in
// a FreshQueue, they leave in any order and may come back. A queue passes its units on to those
// that follow it, which await each until it is finished here.
class UnitQueue {
 public:
  using State = disk::UnitState;

  struct Unit {
    int64_t stop = 0;
    // Its place among the table's arrivals.
    int64_t rank = 0;
    int64_t deliveries = 0;
    State state = disk::UNIT_STATE_QUEUED;
    uint64_t lease = 0;
  };
  static constexpr int kNumbersPerUnit = 6;

  UnitQueue() = default;
  UnitQueue(const UnitQueue&) = delete;
  UnitQueue& operator=(const UnitQueue&) = delete;

  // Takes the units that `before` has not dropped, now and from now on. With null it follows none,
  // and awaits nothing any more.
  void Follow(UnitQueue* before);

  // The units that are in a state now, or for a final one, that have ever reached it.
  int64_t count(State state) const { return counts_[state]; }
  int64_t redelivered() const { return redelivered_; }
  bool has_unsettled() const { return !unsettled_.empty(); }
  // It rises whenever a unit is no longer needed.
  uint64_t progress() const { return progress_; }
  size_t index_bytes() const;

  // The first position of the stream's first unit that is not settled.
  std::optional<int64_t> FirstUnsettled(size_t slot) const;
  bool Overlaps(const Slice& records) const;
  // Null if it has been settled or evicted.
  const Unit* Find(const Slice& unit) const;
  // In the order in which they are to be served, for as long as `visit` returns true.
  void VisitQueued(absl::FunctionRef<bool(const Slice&)> visit) const;

  // One that is known already stays as it is.
  void Add(const Slice& unit, int64_t rank, State state = disk::UNIT_STATE_QUEUED);
  // For one that is queued. Returns its deliveries.
  int64_t Lease(const Slice& unit, uint64_t lease);
  // Puts one that is leased before all that have never been served.
  void PutBack(const Slice& unit, bool was_seen);
  // In recovery, the unit may be one that is yet to be added.
  void Settle(const Slice& unit, State state);

  // Those that are not settled count as dropped, unless the stream is reset.
  void EvictBefore(size_t slot, int64_t position);
  void Reset(size_t slot);
  void ForgetUnits();
  void ForgetCounts();

  void SaveTotals(disk::Checkpoint::Queue& saved) const;
  void RestoreTotals(const disk::Checkpoint::Queue& saved);
  void Save(size_t slot, disk::Checkpoint::Stream& saved) const;
  void Restore(size_t slot, const disk::Checkpoint::Stream& saved);
  // By the number of their lease.
  absl::btree_map<uint64_t, std::vector<Slice>> Leased() const;

 private:
  // A slot and a first position.
  using Place = std::pair<size_t, int64_t>;
  using Units = absl::btree_map<Place, Unit>;
  // Those that have been served before come first.
  using Turn = std::tuple<bool, int64_t, Place>;

  static Place PlaceOf(const Slice& unit) { return {unit.slot, unit.records.start}; }
  static Slice SliceOf(const Units::value_type& entry) {
    return {entry.first.first, {entry.first.second, entry.second.stop}};
  }
  // Enters a unit that is not settled into the counts and the order, or with -1 takes it out.
  void Count(const Units::value_type& entry, int sign);
  void Move(Units::value_type& entry, State state);
  // Returns how many were not settled.
  int64_t Erase(size_t slot, int64_t position);

  Units unsettled_;
  // They are kept for as long as they are held, for a follower that is made later.
  Units settled_;
  absl::btree_set<Turn> order_;
  std::array<int64_t, disk::UnitState_ARRAYSIZE> counts_{};
  int64_t redelivered_ = 0;
  uint64_t progress_ = 0;
  UnitQueue* before_ = nullptr;
  std::vector<UnitQueue*> followers_;
};

}  // namespace replayring
