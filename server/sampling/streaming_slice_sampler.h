#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "replayring/disk/format.pb.h"
#include "server/sampling/fresh_queue.h"
#include "server/sampling/selectors/selector.h"
#include "server/schema/boundaries.h"

namespace replayring {

// The slices of one batch.
struct Choice {
  int64_t size() const { return std::ssize(slices); }

  std::vector<Slice> slices;
  // Importance weights, if there are priorities.
  std::vector<float> weights;
  // This many slices, at the front, are fresh windows.
  int64_t fresh = 0;
  FreshQueue::Runs taken;
};

// Chooses the slices of a table: fresh windows first, and then draws of a Selector. It is told of
// records as they come and go, finds where their trajectories end, and never looks at stored data.
class StreamingSliceSampler {
 public:
  // Some rows of a write, all for one stream.
  struct Records {
    const Boundaries& boundaries;
    // The PriorityWeights of all rows of the write, or none.
    std::span<const double> weights;
    int64_t first_row;
    int64_t count;
    // How many records the table received before the first of these.
    int64_t arrival;
    bool make_fresh_windows = true;
  };

  explicit StreamingSliceSampler(const v1::TableOptions& options);

  // Starts an empty stream, whose next record has the position `end`.
  void Reset(size_t slot, int64_t end);
  void Append(size_t slot, const Records& records);
  void LeaveGap(size_t slot);
  void EvictBefore(size_t slot, int64_t position);

  const FreshQueue& fresh() const { return fresh_; }
  double fallback_weight() const { return selector_->total_weight(); }
  bool has_fallback() const { return fallback_weight() > 0; }
  size_t index_bytes() const { return selector_->index_bytes() + fresh_.index_bytes(); }

  // Null without priorities.
  const Priorities* priorities() const { return priorities_; }
  // These need priorities. The records must be held.
  void SetWeights(size_t slot, int64_t position, std::span<const double> weights);
  // Lets a weight count towards the largest so far.
  void NoteWeight(double weight) { priorities_->Note(weight); }

  // Adds `count` slices: up to `max_fresh` windows, and then draws. Without a fallback all are
  // windows, of which there must be enough.
  void Choose(int64_t count, int64_t max_fresh, double beta, Random& random, Choice& choice);
  // Queues the windows of a batch that will not be served again.
  void PutBack(const Choice& choice) { fresh_.PutBack(choice.taken); }

  // A checkpoint has neither weights nor trajectories here. Restore gives each record the largest
  // weight, and takes them for one trajectory until Uncut and Recut have shown it their boundaries.
  void SaveTotals(disk::Checkpoint::Table& table) const;
  void RestoreTotals(const disk::Checkpoint::Table& table);
  void Save(size_t slot, disk::Checkpoint::Stream& saved) const;
  void Restore(size_t slot, const disk::Checkpoint::Stream& saved);

  // What the next record's boundary depends on.
  struct LastRecord {
    bool ended = false;
    std::string id;
  };
  void Uncut(size_t slot, int64_t oldest) { selector_->Uncut(slot, oldest); }
  // For the next `count` records of the stream, which a gap may follow.
  void Recut(size_t slot, const Boundaries& boundaries, int64_t count, bool before_gap,
             LastRecord& last);

 private:
  bool has_fresh_queue_;
  FreshQueue fresh_;
  std::unique_ptr<Selector> selector_;
  Priorities* priorities_;
  // By slot.
  std::vector<LastRecord> last_records_;
};

}  // namespace replayring
