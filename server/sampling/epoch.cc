#include "server/sampling/epoch.h"

#include <utility>

#include "absl/random/distributions.h"

namespace replayring {

void Epoch::SetDeck(size_t slot, Deck deck) {
  if (slot >= decks_.size()) decks_.resize(slot + 1);
  bytes_ += deck.bytes() - decks_[slot].bytes();
  decks_[slot] = std::move(deck);
  Recount(slot);
}

void Epoch::Begin(uint64_t number, const Units& units) {
  number_ = number;
  for (size_t slot = 0; slot < units.slot_count(); ++slot) SetDeck(slot, Deck(units.firsts(slot)));
}

void Epoch::EvictBefore(size_t slot, int64_t position) {
  decks_[slot].DropBefore(position);
  Recount(slot);
}

Slice Epoch::Draw(const Units& units, Random& random) {
  const size_t slot = left_by_stream_.Find(absl::Uniform(random, 0.0, 1.0));
  Deck& deck = decks_[slot];
  const int64_t first = deck.Take(absl::Uniform<int64_t>(random, 0, deck.size()));
  Recount(slot);
  return {slot, units.At(slot, first)};
}

void Epoch::PutBack(const Slice& unit) {
  decks_[unit.slot].PutBack(unit.records.start);
  Recount(unit.slot);
}

void Epoch::Save(size_t slot, disk::Checkpoint::Stream& saved) const {
  if (decks_[slot].size() > 0) decks_[slot].Save(*saved.mutable_epoch_left());
}

}  // namespace replayring
