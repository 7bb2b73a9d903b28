#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "replayring/v1/shard.pb.h"
#include "server/runtime/environment.h"
#include "server/views/age_histogram.h"
#include "server/views/view_index.h"
#include "server/views/waiting_samples.h"
#include "server/views/waiting_writes.h"

namespace replayring {

class BatchPlan;

// One way of sampling a store's records: an index of them, its pacing, its counts and the samples
// that wait for it. It holds no lock: Table does.
//
// It changes in three moves. Prepare starts the index that a definition needs, Build fills that in
// steps while the old one serves, and Redefine switches. Recovery only has the last, and builds
// once the records have their values.
class View final : public RecordObserver {
 public:
  // Indexes that have been replaced. Freeing one can take long, so it is done unlocked.
  using OldIndexes = std::vector<ViewIndex>;

  // It is not ready until it has been built. Its owner makes it an observer of the store.
  View(std::shared_ptr<const ViewDefinition> definition, RecordStore& store,
       const WaitingWrites& writes, const Environment& environment);
  View(const View&) = delete;
  View& operator=(const View&) = delete;

  void OnReset(size_t slot, int64_t end) override;
  void OnAppend(size_t slot, const Chunk& chunk, int64_t first_row, int64_t count,
                int64_t arrival) override;
  void OnGap(size_t slot) override;
  void OnEvict(size_t slot, int64_t position) override;
  size_t index_bytes() const override;

  const std::shared_ptr<const ViewDefinition>& definition() const { return definition_; }
  const std::string& name() const { return definition_->name; }
  const v1::TableOptions& options() const { return definition_->options; }
  ViewIndex& index() { return index_; }
  const StreamingSliceSampler& sampler() const { return index_.sampler(); }
  WaitingSamples& waiting() { return waiting_; }

  // Null unless it keeps track of each unit. Its fresh queue then only cuts them.
  Queue* queue() const { return queue_.get(); }
  // For queues. `before` is the view in `after`, or null.
  void Follow(View* before);
  // Moves the units that have been cut into the queue. The view before it has done so already.
  void FillQueue();
  // Where the stream's next unit starts, unless it has lost a record.
  int64_t FirstIncomplete(const Stream& stream) const;
  // It rises whenever the queue needs fewer records.
  uint64_t progress() const { return gaps_ + (queue_ ? queue_->units.progress() : 0); }
  std::string DescribeBlocking() const;
  // Once recovery is done. Leases outlast a clean stop.
  void ResumeLeases(bool was_clean);
  // That of the last sample, which most of the next ones can use too. It may be null.
  std::shared_ptr<const BatchPlan>& last_plan() { return last_plan_; }

  // Starts the index that `next` needs, unless the present one serves it.
  void Prepare(const std::shared_ptr<const ViewDefinition>& next);
  void CancelPreparation(OldIndexes& old);
  bool is_built() const { return index_.is_complete() && (!next_ || next_->is_complete()); }
  // Returns the cost of the step.
  size_t Build() { return next_ ? next_->CatchUp(&index_) : index_.CatchUp(nullptr); }
  // Null unless one is being prepared.
  const ViewIndex* next_index() const { return next_ ? &*next_ : nullptr; }
  void Redefine(std::shared_ptr<const ViewDefinition> next, OldIndexes& old);
  // Builds, in one go, whatever its definition still needs.
  void Settle(OldIndexes& old);
  // For a new view: the records that are held count towards min_size, and earn no samples.
  void CountHeld() { pacer_.CountUnpaced(store_.size()); }

  Attempt<Done> AdmitSample(const SampleNeed& need, const Caller& caller);
  // Holding back writes while nothing can be sampled would block both sides for good.
  bool HoldsBackWrites() const { return !pacer_.AdmitsWrite() && sampler().has_fallback(); }
  std::string DescribeWriteWait() const { return pacer_.DescribeWriteWait() + Place(); }

  void EnterEpoch(std::optional<uint64_t> number);
  // As the sampler's. A choice ends with PutBack, or if it is served, with CountServed.
  // A queue's units are only looked at, and all in one call.
  void Choose(int64_t count, int64_t max_fresh, double beta, Choice& choice);
  void PutBack(const Choice& choice) { index_.sampler().PutBack(choice); }
  void CountServed(const Choice& choice, int64_t records);
  // While a sample of `slices` lets other calls in, it keeps the windows that it has yet to take,
  // and counts for pacing. Negative numbers undo that.
  void Promise(int64_t windows, int64_t slices);
  void CountWritten(int64_t records, bool is_paced);

  // These need priorities. The records must be held.
  void SetWeights(std::vector<NewWeight> weights);
  // For the weight of a record on another shard.
  void NoteWeight(double weight);

  // Starts over once its store has been cleared.
  void Clear(OldIndexes& old);

  void AddStats(v1::TableStats& stats) const;
  void AddOffer(v1::Offer& offer) const;
  // Empty unless the environment tracks ages.
  const AgeHistogram& sampled_ages() const { return sampled_ages_; }

  // Its part of a checkpoint, and of each stream there.
  void Save(disk::Checkpoint::Table& table) const;
  void Restore(const disk::Checkpoint::Table& table);
  void Save(size_t slot, disk::Checkpoint::Stream& saved) const;
  absl::Status Restore(const Stream& stream, const disk::Checkpoint::Stream& saved);

 private:
  // Such as ` in view "eval"`, and empty for the default one.
  std::string Place() const;
  int64_t MaxWindows() const;
  std::string DescribeLack(int64_t slices) const;
  std::string DescribeUnfinished() const;
  void ObserveAges(const Choice& choice);
  void SwitchToNext(OldIndexes& old);
  // In recovery, the index may be behind the definition.
  bool CutsUnits() const;

  std::shared_ptr<const ViewDefinition> definition_;
  RecordStore& store_;
  const Environment& environment_;
  ViewIndex index_;
  std::optional<ViewIndex> next_;
  std::unique_ptr<Queue> queue_;
  // It became a queue with the table's last change.
  bool has_new_queue_ = false;
  View* before_ = nullptr;
  uint64_t gaps_ = 0;
  Pacer pacer_;
  WaitingSamples waiting_;
  Random random_;
  int64_t fresh_served_ = 0;
  int64_t fallback_served_ = 0;
  AgeHistogram sampled_ages_;
  std::shared_ptr<const BatchPlan> last_plan_;
};

}  // namespace replayring
