#pragma once

#include <array>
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
  size_t bytes() const {
    return words_.size() * 2 * sizeof(uint64_t) + levels_.size() * 2 * sizeof(Node);
  }

  // Removes and returns the one that has `rank` others before it.
  int64_t Take(int64_t rank);
  // For one that was taken. It has no effect if DropBefore has passed it since.
  void PutBack(int64_t position);
  void DropBefore(int64_t position);

  void Save(disk::Checkpoint::Positions& saved) const;

 private:
  static constexpr size_t kFanOut = 8;
  using Node = std::array<int64_t, kFanOut>;

  void Count(size_t word, int64_t change);

  // As in PositionSet.
  int64_t first_word_ = 0;
  std::vector<uint64_t> words_;
  // A tree over the words, from the leaves up. A node has, for each of its children, how many
  // positions those before it have.
  std::vector<std::vector<Node>> levels_;
  int64_t size_ = 0;
  // None is before this one.
  int64_t oldest_ = 0;
};

}  // namespace replayring
