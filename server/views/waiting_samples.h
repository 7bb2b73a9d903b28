#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "replayring/v1/table.pb.h"
#include "server/runtime/wait_list.h"
#include "server/sampling/pacer.h"
#include "server/sampling/streaming_slice_sampler.h"
#include "server/views/queue.h"
#include "server/views/stopwatch.h"

namespace replayring {

// What a call wants of a view.
struct SampleNeed {
  int64_t slices = 0;
  // Whether it takes fresh windows, and is paced.
  bool fresh = true;
  // False for a call that only asks.
  bool takes = true;
  // The one that it asks for. It does not wait for an epoch that is over.
  std::optional<uint64_t> epoch;
};

// Decides which samples a view admits, and keeps the others waiting. They are served in
// the order in which they came, except that later calls pass a sample which wants more windows than
// the table can hold, or during whose wait windows have been overwritten.
class WaitingSamples {
 public:
  // The first four must outlive it. `max_windows` gives the most that the table can hold now.
  WaitingSamples(const StreamingSliceSampler& sampler, const std::unique_ptr<Queue>& queue,
                 const Pacer& pacer, const std::function<int64_t()>& now_micros,
                 std::function<int64_t()> max_windows)
      : sampler_(sampler),
        queue_(queue),
        pacer_(pacer),
        max_windows_(std::move(max_windows)),
        time_(now_micros) {}

  enum class Obstacle : uint8_t {
    kNone,
    kPacing,
    kTooFewSlices,
    kEarlierCall,
    kEarlierCallLeaving
  };

  // Parks the waiter if there is an obstacle, and otherwise unparks it.
  Obstacle Admit(const SampleNeed& need, const std::shared_ptr<Waiter>& waiter);
  // Whether samples that take fresh windows must wait, however few they want.
  bool HoldsBackSamples() const { return !pacer_.AdmitsSample() || FirstInLine() != nullptr; }

  // Sets aside windows that an admitted sample has yet to take, or with a negative count frees
  // them.
  void Promise(int64_t windows) { promised_ += windows; }
  int64_t unpromised() const { return queued() - promised_; }
  // The view's fresh units, and those that it has lost.
  int64_t queued() const { return sampler_.fresh().size() + CountInQueue(disk::UNIT_STATE_QUEUED); }
  int64_t dropped() const {
    return sampler_.fresh().dropped() + CountInQueue(disk::UNIT_STATE_DROPPED);
  }

  // Call it after a change to the sampler or the pacer.
  void WakeAdmitted();
  // For changes that may fail these calls.
  void WakeAll() { samples_.WakeAll(); }
  void Unpark(const Waiter* waiter);

  void AddStats(v1::TableStats& stats) const;

 private:
  struct ParkedSample {
    SampleNeed need;
    // The queue's count of dropped windows when it began to wait.
    int64_t dropped_before = 0;
    // What it was last told.
    Obstacle obstacle = Obstacle::kNone;
  };
  using SampleEntry = WaitList<ParkedSample>::Entry;

  int64_t CountInQueue(disk::UnitState state) const {
    return queue_ ? queue_->units.count(state) : 0;
  }
  Obstacle ObstacleInView(const SampleNeed& need) const;
  // `first` is the first in line, or null.
  Obstacle ObstacleTo(const SampleNeed& need, const Waiter* waiter, const SampleEntry* first) const;
  const SampleEntry* FirstInLine() const;

  const StreamingSliceSampler& sampler_;
  const std::unique_ptr<Queue>& queue_;
  const Pacer& pacer_;
  const std::function<int64_t()> max_windows_;
  WaitList<ParkedSample> samples_;
  int64_t promised_ = 0;
  Stopwatch time_;
};

}  // namespace replayring
