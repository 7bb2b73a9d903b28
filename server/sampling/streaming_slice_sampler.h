#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "server/sampling/priority_index.h"
#include "server/sampling/trajectory_index.h"
#include "server/sampling/weight_tree.h"
#include "server/schema/boundaries.h"
#include "server/storage/arrival_queue.h"

namespace replayring {

struct Slice {
  size_t stream;
  Range records;
  // The importance weight.
  float weight = 1;
};

struct Choice {
  std::vector<Slice> slices;
  // This many, at the front, are fresh windows.
  int64_t fresh = 0;
};

// Chooses the slices of a table: completed windows once each and oldest first, then draws of the
// fallback. It is told of records as they come and go, and never looks at stored data. Streams are
// small numbers that the caller hands out.
class StreamingSliceSampler {
 public:
  struct Options {
    SliceRules rules;
    bool fresh = true;
    Fallback fallback = Fallback::kTrajectory;
  };

  // Some rows of a write, all for one stream.
  struct Records {
    const Boundaries& boundaries;
    // The PriorityWeights of all rows of the write. If empty, they get the largest so far.
    std::span<const double> weights;
    int64_t first_row;
    int64_t count;
    // How many records the table received before the first of these.
    int64_t arrival;
    // Whether they make fresh windows.
    bool fresh = true;
  };

  // What a checkpoint keeps of a stream, apart from its weights.
  struct SavedStream {
    std::vector<Range> trajectories;
    int64_t trajectory_start;
    int64_t window_start;
    bool ended;
    std::string id;
    std::vector<ArrivalQueue::Entry> fresh;
  };

  explicit StreamingSliceSampler(const Options& options);

  // Starts an empty stream, whose next record has the position `end`. If the number was in use,
  // that stream's windows go without being counted as dropped.
  void ResetStream(size_t stream, int64_t end);
  void Append(size_t stream, const Records& records);
  void LeaveGap(size_t stream);
  void EvictBefore(size_t stream, int64_t position);
  // The record must be held.
  void SetWeight(size_t stream, int64_t position, double weight);
  // For the weight of a record on another shard.
  void NoteWeight(double weight) { largest_weight_ = std::max(largest_weight_, weight); }

  int64_t fresh_queued() const { return fresh_.size(); }
  int64_t fresh_dropped() const { return fresh_dropped_; }
  double fallback_weight() const { return shares_.total(); }
  bool prioritized() const { return options_.fallback == Fallback::kPriority; }
  bool has_fallback() const { return fallback_weight() > 0; }
  // Of a valid start. It is 0 without priorities, or without a start.
  double smallest_weight() const {
    return prioritized() && has_fallback() ? smallest_weights_.smallest() : 0;
  }
  bool CanServe(int64_t slices, bool use_fresh) const;

  // CanServe must be true. Without a fallback, `max_fresh` is no limit. The fresh windows stay
  // queued until Consume.
  Choice Choose(int64_t slices, int64_t max_fresh, double beta, Random& random) const;
  void Consume(const Choice& choice);

  // Roughly, without the part that each stream has in any case.
  size_t index_bytes() const;

  SavedStream Save(size_t stream) const;
  // Each record starts with the largest weight.
  void Restore(size_t stream, Range held, const SavedStream& saved);
  std::vector<double> SaveWeights(size_t stream, Range records) const;
  void RestoreWeights(size_t stream, int64_t position, std::span<const double> weights);
  double largest_weight() const { return largest_weight_; }
  void RestoreTotals(int64_t fresh_dropped, double largest_weight);

 private:
  struct Stream {
    TrajectoryIndex trajectories;
    PriorityIndex priorities;
    // Where the fresh window that is being filled starts.
    int64_t window_start;
    // Of the newest record.
    bool ended = false;
    std::string id;
    // Its part of `stream_bytes_`.
    size_t bytes = 0;
  };

  void AppendWeights(Stream& stream, const Records& records);
  void ExtendTrajectory(Stream& stream, int64_t count) const;
  void QueueWindows(size_t number, int64_t arrival_of_end);
  void RefreshShare(size_t number);
  Slice DrawFallback(double beta, Random& random) const;

  Options options_;
  std::vector<Stream> streams_;
  ArrivalQueue fresh_;
  int64_t fresh_dropped_ = 0;
  // Each stream's share of the fallback.
  WeightTree shares_;
  // Each stream's smallest weight of a valid start, of which only the minimum is used.
  WeightTree smallest_weights_;
  double largest_weight_ = 1;
  size_t stream_bytes_ = 0;
};

}  // namespace replayring
