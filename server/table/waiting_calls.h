#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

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
  // Whether later calls wait until it has been served. That is not so for one that only asks, or
  // that wants more windows than the table can hold.
  bool holds_its_place = true;
};

// Decides which samples and writes a view admits, and keeps the others waiting. They are served in
// the order in which they came.
class WaitingCalls {
 public:
  // All three must outlive it.
  WaitingCalls(const StreamingSliceSampler& sampler, const Pacer& pacer,
               const std::function<int64_t()>& now_micros)
      : sampler_(sampler), pacer_(pacer), now_micros_(now_micros) {}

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

  Obstacle ObstacleTo(const SampleNeed& need) const;
  bool AdmitsAnyWrite() const;
  const WaitList<SampleNeed>::Entry* FirstInLine() const;
  void KeepTime();

  const StreamingSliceSampler& sampler_;
  const Pacer& pacer_;
  const std::function<int64_t()>& now_micros_;
  WaitList<SampleNeed> samples_;
  WaitList<> writes_;
  int64_t promised_ = 0;
  Stopwatch sample_time_;
  Stopwatch write_time_;
};

}  // namespace replayring
