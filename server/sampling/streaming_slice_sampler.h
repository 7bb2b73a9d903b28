#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "replayring/disk/format.pb.h"
#include "server/sampling/epoch.h"
#include "server/sampling/fresh_queue.h"
#include "server/sampling/selectors/selector.h"
#include "server/sampling/stretch.h"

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
  // The one that the others are from, if there are epochs.
  uint64_t epoch = 0;
};

// Chooses the slices of a view: fresh windows first, and then draws of a Selector or an Epoch. It
// is told of records as they come and go, finds where their trajectories end, and never looks at
// stored data.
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
  // The same for a stream that has had records, and will now be shown those that it holds.
  // `earlier` is a sampler with the same boundaries, or null.
  void Resume(size_t slot, Range held, bool follows_gap, const StreamingSliceSampler* earlier);
  void Append(size_t slot, const Records& records);
  void LeaveGap(size_t slot);
  void EvictBefore(size_t slot, int64_t position);
  // Takes the place of a sampler of the same records. It gets that one's queue if both cut the same
  // windows, and otherwise leaves out what that one has served.
  void Succeed(StreamingSliceSampler& earlier, bool cuts_alike);
  // Its first epoch gets the number after that sampler's last.
  void ContinueEpochs(const StreamingSliceSampler& earlier);

  const FreshQueue& fresh() const { return fresh_; }
  void CutLike(const StreamingSliceSampler& other) { fresh_.CutLike(other.fresh_); }
  double fallback_weight() const;
  bool has_fallback() const { return fallback_weight() > 0; }
  size_t index_bytes() const;
  // The most records that a slice has had.
  int64_t longest() const { return longest_; }
  bool holds_whole_episode() const { return serves_episodes_ && units_->size() > 0; }
  // False if it does not know.
  bool EpisodeBeginsAt(size_t slot, int64_t position) const;

  // Null without epochs.
  const Epoch* epoch() const { return epoch_ ? &*epoch_ : nullptr; }
  // Begins this epoch if the current one is earlier. Without a number, begins the next if the
  // current one is over. It does nothing without epochs.
  void EnterEpoch(std::optional<uint64_t> number);

  // Null without priorities.
  const Priorities* priorities() const { return priorities_; }
  // These need priorities. The records must be held.
  void SetWeights(size_t slot, int64_t position, std::span<const double> weights);
  // Of several for one record, the last holds.
  void SetWeights(std::span<const NewWeight> weights);
  // Lets a weight count towards the largest so far.
  void NoteWeight(double weight) { priorities_->Note(weight); }

  // Adds `count` slices: up to `max_fresh` windows, and then draws. Without a fallback all are
  // windows, of which there must be enough. It adds fewer if the choice's epoch ends.
  void Choose(int64_t count, int64_t max_fresh, double beta, Random& random, Choice& choice);
  // Empties the fresh queue into `take`, which gets each unit and its place among the arrivals.
  void TakeFresh(absl::FunctionRef<void(const Slice&, int64_t)> take);
  // The records of the stream's unit that is not yet complete. Some may have been evicted.
  Range Incomplete(size_t slot) const {
    return serves_episodes_ ? units_->open(slot)
                            : Range{fresh_.window_start(slot), fresh_.end(slot)};
  }
  // Undoes the choice of a batch that will not be served.
  void PutBack(const Choice& choice);

  // A checkpoint has neither weights nor trajectories here. Restore gives each record the largest
  // weight. Unless it serves episodes, it takes them for one trajectory until Uncut and Recut have
  // shown it their boundaries.
  void SaveTotals(disk::Checkpoint::Table& table) const;
  void RestoreTotals(const disk::Checkpoint::Table& table);
  void Save(size_t slot, disk::Checkpoint::Stream& saved) const;
  void Restore(size_t slot, Range held, const disk::Checkpoint::Stream& saved);

  void Uncut(size_t slot, int64_t oldest) { selector_->Uncut(slot, oldest); }
  // For the next `count` records of the stream, which a gap may follow.
  void Recut(size_t slot, const Boundaries& boundaries, int64_t count, bool before_gap,
             LastRecord& last);

 private:
  // For the `length` records of a stretch, of which the first has the number `arrival`.
  void AppendToWindows(size_t slot, const Stretch& stretch, int64_t length, int64_t arrival,
                       bool is_fresh);
  void AppendToEpisode(size_t slot, const Stretch& stretch, int64_t length, int64_t arrival,
                       bool is_fresh);
  void FinishEpisode(size_t slot, int64_t rank, bool is_fresh);
  void CutOffEpisode(size_t slot);
  void ChooseFresh(int64_t count, Choice& choice);
  void AddEpisode(size_t slot, Range episode);

  bool has_fresh_queue_;
  bool serves_episodes_;
  int64_t longest_;
  FreshQueue fresh_;
  std::unique_ptr<Selector> selector_;
  Priorities* priorities_;
  // Kept for episodes and for epochs.
  std::optional<Units> units_;
  std::optional<Epoch> epoch_;
  // By slot.
  std::vector<LastRecord> last_records_;
};

}  // namespace replayring
