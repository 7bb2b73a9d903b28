#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "replayring/v1/shard.pb.h"
#include "server/records/record_store.h"
#include "server/table/age_histogram.h"
#include "server/table/environment.h"
#include "server/table/waiting_calls.h"

namespace replayring {

// One way of sampling a store's records: a sampler, its pacing, its counts and the calls that wait
// for it. It holds no lock: Table does.
class View final : public RecordObserver {
 public:
  // All three must outlive it. The store has no streams yet.
  View(const v1::TableOptions& options, RecordStore& store, const Environment& environment);
  View(const View&) = delete;
  View& operator=(const View&) = delete;

  void OnReset(size_t slot, int64_t end) override;
  void OnAppend(size_t slot, const Chunk& chunk, int64_t first_row, int64_t count,
                int64_t arrival) override;
  void OnGap(size_t slot) override { sampler_.LeaveGap(slot); }
  void OnEvict(size_t slot, int64_t position) override { sampler_.EvictBefore(slot, position); }
  size_t index_bytes() const override { return sampler_.index_bytes(); }

  const StreamingSliceSampler& sampler() const { return sampler_; }
  WaitingCalls& waiting() { return waiting_; }

  // `takes` is false for a call that only asks.
  Attempt<Done> AdmitSample(int64_t slices, bool fresh, bool takes, const Caller& caller);
  Attempt<Done> AdmitWrite(const Caller& caller);

  // As the sampler's. A choice ends with PutBack, or if it is served, with CountServed.
  void Choose(int64_t count, int64_t max_fresh, double beta, Choice& choice) {
    sampler_.Choose(count, max_fresh, beta, random_, choice);
  }
  void PutBack(const Choice& choice) { sampler_.PutBack(choice); }
  void CountServed(const Choice& choice, int64_t records);
  // While a sample of `slices` lets other calls in, it keeps the windows that it has yet to take,
  // and counts for pacing. Negative numbers undo that.
  void Promise(int64_t windows, int64_t slices);
  void CountWritten(int64_t records, bool is_paced);

  // These need priorities. The records must be held.
  void SetWeight(size_t slot, int64_t position, double weight);
  // For the weight of a record on another shard.
  void NoteWeight(double weight) { sampler_.NoteWeight(weight); }
  std::vector<double> Weights(const Slice& slice) const;

  // Forgets all counts, as its store is about to be cleared. Returns the old index for the caller
  // to free.
  StreamingSliceSampler Clear();

  void AddStats(v1::TableStats& stats) const;
  void AddOffer(v1::Offer& offer) const;
  // Empty unless the environment tracks ages.
  const AgeHistogram& sampled_ages() const { return sampled_ages_; }

  // Adds to what the store has saved in `table`, and restores from it after the store.
  void Save(disk::Checkpoint::Table& table) const;
  absl::Status Restore(const disk::Checkpoint::Table& table);
  // The weights that have changed since the last time. Only call it with priorities.
  ChangedWeights TakeChangedWeights(const Stream& stream);
  void RestoreWeights(size_t slot, int64_t position, std::span<const double> weights) {
    sampler_.SetWeights(slot, position, weights);
  }
  // Finds the trajectories of restored records, once those have their values.
  void FindTrajectories(const Stream& stream);

 private:
  int64_t MaxWindows() const;
  std::string DescribeLack(int64_t slices) const;
  void ObserveAges(const Choice& choice);

  const v1::TableOptions& options_;
  RecordStore& store_;
  const Environment& environment_;
  StreamingSliceSampler sampler_;
  Pacer pacer_;
  WaitingCalls waiting_;
  Random random_;
  int64_t fresh_served_ = 0;
  int64_t fallback_served_ = 0;
  AgeHistogram sampled_ages_;
  // By slot, if there are priorities and a journal.
  std::vector<ChangedWeights> changed_weights_;
};

}  // namespace replayring
