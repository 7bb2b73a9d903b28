#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/random/distributions.h"
#include "replayring/v1/table.pb.h"
#include "server/sampling/priorities.h"
#include "server/sampling/trajectory_index.h"
#include "server/sampling/weight_tree.h"

namespace replayring {

// One fallback: a way of drawing slices with replacement. This class keeps each stream's
// trajectories, and can draw a stream by its weight. A fallback says what a stream weighs, and how
// to draw from one. docs/development.md has the steps for adding one.
class Selector {
 public:
  virtual ~Selector() = default;

  // These follow the records. After changes to a stream, call Refresh before the next draw.
  void Reset(size_t slot, int64_t end);
  // New records, which Extend then puts into trajectories. `weights` may be empty.
  virtual void Add(size_t /*slot*/, int64_t /*count*/, std::span<const double> /*weights*/) {}
  void Extend(size_t slot, int64_t count);
  void Cut(size_t slot) { trajectories_[slot].Cut(); }
  // In place of those two, where only whole episodes are drawn.
  void AddEpisode(size_t slot, Range episode);
  void EvictBefore(size_t slot, int64_t position);
  // Takes the records from `oldest` out of their trajectories, for Extend and Cut to start over.
  void Uncut(size_t slot, int64_t oldest);
  void Refresh(size_t slot);

  // The sum over the streams. Drawing needs it to be positive.
  double total_weight() const { return weights_.total(); }
  // Fills `slices`, and with priorities also their importance weights.
  virtual void Draw(std::span<Slice> slices, std::span<float> weights, double beta,
                    Random& random) const = 0;

  // Null if it has none.
  virtual Priorities* priorities() { return nullptr; }
  size_t index_bytes() const { return bytes_; }

 protected:
  // A stream's slices are counted by `counted`.
  explicit Selector(const SliceRules& counted) : counted_(counted) {}

  const TrajectoryIndex& trajectories(size_t slot) const { return trajectories_[slot]; }
  size_t DrawStream(Random& random) const { return weights_.Find(absl::Uniform(random, 0.0, 1.0)); }

 private:
  // By default, the number of its slices.
  virtual double Weigh(size_t slot) {
    return static_cast<double>(trajectories(slot).slice_count());
  }

  // For a fallback with an index of its own.
  virtual void OnReset(size_t /*slot*/, int64_t /*end*/) {}
  virtual void OnExtend(size_t /*slot*/, Range /*before*/, Range /*after*/) {}
  // `shortened` is what is left of a trajectory that offered slices and lost its front.
  virtual void OnEvict(size_t /*slot*/, int64_t /*position*/, Range /*shortened*/) {}
  virtual void OnUncut(size_t /*slot*/) {}
  virtual size_t BytesOf(size_t /*slot*/) const { return 0; }

  SliceRules counted_;
  // All by slot.
  std::vector<TrajectoryIndex> trajectories_;
  std::vector<size_t> stream_bytes_;
  WeightTree weights_;
  size_t bytes_ = 0;
};

std::unique_ptr<Selector> MakeSelector(v1::Fallback fallback, const SliceRules& rules);

}  // namespace replayring
