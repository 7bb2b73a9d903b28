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

namespace replayring {

// What a call wants of a view.
struct SampleNeed {
  int64_t slices = 0;
  // Whether it takes fresh windows, and is paced.
  bool fresh = true;
  // False for a call that only asks.
  bool takes = true;
};

// Decides which samples and writes a view admits, and keeps the others waiting. They are served in
// the order in which they came, except that later calls pass a sample which wants more windows than
// the table can hold, or during whose wait windows have been overwritten.
class WaitingCalls {
 public:
  // The first three must outlive it. `max_windows` gives the most that the table can hold now.
  WaitingCalls(const StreamingSliceSampler& sampler, const Pacer& pacer,
               const std::function<int64_t()>& now_micros, std::function<int64_t()> max_windows)
      : sampler_(sampler),
        pacer_(pacer),
        now_micros_(now_micros),
        max_windows_(std::move(max_windows)) {}

  enum class Obstacle : uint8_t {
    kNone,
    kPacing,
    kTooFewSlices,
    kEarlierCall,
    kEarlierCallLeaving
  };

  // Each parks the waiter if there is an obstacle, and otherwise unparks it.
  Obstacle AdmitSample(const SampleNeed& need, const std::shared_ptr<Waiter>& waiter);
  Obstacle AdmitWrite(const std::shared_ptr<Waiter>& waiter);
  // Whether samples that take fresh windows must wait, however few they want.
  bool HoldsBackSamples() const { return !pacer_.AdmitsSample() || FirstInLine() != nullptr; }

  // Sets aside windows that an admitted sample has yet to take, or with a negative count frees
  // them.
  void Promise(int64_t windows) { promised_ += windows; }

  // Call it after a change to the sampler or the pacer.
  void WakeAdmitted();
  // For changes that may fail these calls.
  void WakeWrites() { writes_.WakeAll(); }
  void WakeAll();
  void Unpark(const Waiter* waiter);

  void AddStats(v1::TableStats& stats) const;

 private:
  // For how long a list has had a waiter, in all.
  struct Stopwatch {
    int64_t micros = 0;
    std::optional<int64_t> started;
  };

  struct ParkedSample {
    SampleNeed need;
    // The queue's count of dropped windows when it began to wait.
    int64_t dropped_before = 0;
    // What it was last told.
    Obstacle obstacle = Obstacle::kNone;
  };
  using SampleEntry = WaitList<ParkedSample>::Entry;

  Obstacle ObstacleInView(const SampleNeed& need) const;
  // `first` is the first in line, or null.
  Obstacle ObstacleTo(const SampleNeed& need, const Waiter* waiter, const SampleEntry* first) const;
  bool AdmitsAnyWrite() const;
  const SampleEntry* FirstInLine() const;
  void KeepTime();

  const StreamingSliceSampler& sampler_;
  const Pacer& pacer_;
  const std::function<int64_t()>& now_micros_;
  const std::function<int64_t()> max_windows_;
  WaitList<ParkedSample> samples_;
  // Each with what it was last told.
  WaitList<Obstacle> writes_;
  int64_t promised_ = 0;
  Stopwatch sample_time_;
  Stopwatch write_time_;
};

}  // namespace replayring
