#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "server/sampling/deck.h"
#include "server/sampling/trajectory_index.h"
#include "server/sampling/units.h"
#include "server/sampling/weight_tree.h"

namespace replayring {

// Hands out the units that were held when it began, each once. Every draw is uniform over those
// that are left, so every order is equally likely.
class Epoch {
 public:
  // 0 before the first.
  uint64_t number() const { return number_; }
  int64_t left() const { return static_cast<int64_t>(left_by_stream_.total()); }
  size_t index_bytes() const { return bytes_; }
  // Whether the epoch with this number has begun and has nothing left.
  bool IsOver(uint64_t number) const {
    return number < number_ || (number == number_ && left() == 0);
  }

  // Whatever is left of the last one goes.
  void Begin(uint64_t number, const Units& units);
  // Takes it that this one is over.
  void Renumber(uint64_t number) { number_ = number; }
  void Reset(size_t slot) { SetDeck(slot, {}); }
  void EvictBefore(size_t slot, int64_t position);

  // Some must be left.
  Slice Draw(const Units& units, Random& random);
  // No stream may have been reset since it was drawn.
  void PutBack(const Slice& unit);

  void Save(size_t slot, disk::Checkpoint::Stream& saved) const;
  void Restore(size_t slot, const disk::Checkpoint::Stream& saved) {
    SetDeck(slot, Deck(PositionSet(saved.epoch_left())));
  }

 private:
  void SetDeck(size_t slot, Deck deck);
  void Recount(size_t slot) { left_by_stream_.Set(slot, static_cast<double>(decks_[slot].size())); }

  uint64_t number_ = 0;
  // Both by slot.
  std::vector<Deck> decks_;
  WeightTree left_by_stream_;
  size_t bytes_ = 0;
};

}  // namespace replayring
