#include "server/sampling/deck.h"

#include <algorithm>
#include <bit>

namespace replayring {

Deck::Deck(const PositionSet& positions)
    : first_word_(positions.first_word()),
      words_(positions.words().begin(), positions.words().end()),
      sums_(words_.size()),
      size_(positions.size()),
      oldest_(first_word_ * PositionSet::kWordBits) {
  for (size_t i = 0; i < words_.size(); ++i) {
    sums_[i] += std::popcount(words_[i]);
    if (const size_t parent = i | (i + 1); parent < sums_.size()) sums_[parent] += sums_[i];
  }
}

void Deck::Count(size_t word, int64_t change) {
  size_ += change;
  for (; word < sums_.size(); word |= word + 1) sums_[word] += change;
}

int64_t Deck::Take(int64_t rank) {
  size_t word = 0;
  // The sums that are not skipped are just those that count the word, so one pass also updates
  // them.
  for (size_t span = std::bit_floor(sums_.size()); span > 0; span /= 2) {
    if (word + span > sums_.size()) continue;
    int64_t& sum = sums_[word + span - 1];
    // A mask in place of a branch, which a random rank would mispredict half of the time.
    const int64_t skips = -static_cast<int64_t>(sum <= rank);
    rank -= sum & skips;
    word += span & skips;
    sum -= 1 + skips;
  }
  uint64_t rest = words_[word];
  for (; rank > 0; --rank) rest &= rest - 1;
  const int bit = std::countr_zero(rest);
  words_[word] ^= uint64_t{1} << bit;
  --size_;
  return (first_word_ + static_cast<int64_t>(word)) * PositionSet::kWordBits + bit;
}

void Deck::PutBack(int64_t position) {
  if (position < oldest_) return;
  const size_t word = position / PositionSet::kWordBits - first_word_;
  words_[word] |= uint64_t{1} << position % PositionSet::kWordBits;
  Count(word, 1);
}

void Deck::DropBefore(int64_t position) {
  constexpr int64_t kBits = PositionSet::kWordBits;
  position = std::min(position, (first_word_ + std::ssize(words_)) * kBits);
  while (oldest_ < position) {
    const size_t word = oldest_ / kBits - first_word_;
    const int64_t first = oldest_ - oldest_ % kBits;
    oldest_ = std::min(position, first + kBits);
    const uint64_t going = words_[word] & ~uint64_t{0} >> (first + kBits - oldest_);
    words_[word] ^= going;
    if (going != 0) Count(word, -std::popcount(going));
  }
}

void Deck::Save(disk::Checkpoint::Positions& saved) const {
  saved.set_first_word(first_word_);
  saved.mutable_words()->Add(words_.begin(), words_.end());
}

}  // namespace replayring
