#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "server/sampling/position_set.h"

namespace replayring {

// Positions from which any one can be taken by its rank, in O(log n).
class Deck {
 public:
  Deck() = default;
  explicit Deck(const PositionSet& positions);

  int64_t size() const { return size_; }
  size_t bytes() const { return 2 * words_.size() * sizeof(uint64_t); }

  // Removes and returns the one that has `rank` others before it.
  int64_t Take(int64_t rank);
  // For one that was taken. It has no effect if DropBefore has passed it since.
  void PutBack(int64_t position);
  void DropBefore(int64_t position);

  void Save(disk::Checkpoint::Positions& saved) const;

 private:
  void Count(size_t word, int64_t change);

  // As in PositionSet.
  int64_t first_word_ = 0;
  std::vector<uint64_t> words_;
  // A Fenwick tree of the words' counts: entry i sums the (i + 1) & -(i + 1) words up to word i.
  std::vector<int64_t> sums_;
  int64_t size_ = 0;
  // None is before this one.
  int64_t oldest_ = 0;
};

}  // namespace replayring
