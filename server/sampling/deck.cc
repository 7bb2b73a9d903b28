#include "server/sampling/deck.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace replayring {
namespace {

// The bit that has `rank` set ones below it.
int SelectBit(uint64_t word, int64_t rank) {
  constexpr uint64_t kEachByte = 0x0101010101010101;
  uint64_t counts = word - (word >> 1 & 0x55 * kEachByte);
  counts = (counts & 0x33 * kEachByte) + (counts >> 2 & 0x33 * kEachByte);
  // Byte i now counts the ones in the bytes up to i.
  counts = ((counts + (counts >> 4)) & 0x0f * kEachByte) * kEachByte;
  const uint64_t is_passed = ((rank * kEachByte | 0x80 * kEachByte) - counts) >> 7 & kEachByte;
  const auto skipped = static_cast<int>(is_passed * kEachByte >> 56) * 8;
  word >>= skipped;
  for (rank -= static_cast<int64_t>(counts << 8 >> skipped & 0xff); rank > 0; --rank)
    word &= word - 1;
  return skipped + std::countr_zero(word);
}

}  // namespace

Deck::Deck(const PositionSet& positions)
    : first_word_(positions.first_word()),
      words_(positions.words().begin(), positions.words().end()),
      size_(positions.size()),
      oldest_(first_word_ * PositionSet::kWordBits) {
  std::vector<int64_t> counts(words_.size());
  std::ranges::transform(words_, counts.begin(), [](uint64_t word) { return std::popcount(word); });
  while (counts.size() > 1) {
    std::vector<Node>& nodes = levels_.emplace_back((counts.size() + kFanOut - 1) / kFanOut);
    counts.resize(nodes.size() * kFanOut);
    for (size_t i = 0; i < nodes.size(); ++i) {
      int64_t sum = 0;
      for (size_t child = 0; child < kFanOut; ++child)
        nodes[i][child] = std::exchange(sum, sum + counts[i * kFanOut + child]);
      counts[i] = sum;
    }
    counts.resize(nodes.size());
  }
}

void Deck::Count(size_t word, int64_t change) {
  size_ += change;
  for (std::vector<Node>& nodes : levels_) {
    Node& node = nodes[word / kFanOut];
    // Without a branch on the child, which a random one would mispredict.
#pragma GCC unroll 8
    for (size_t later = 1; later < kFanOut; ++later)
      node[later] += change * static_cast<int64_t>(later > word % kFanOut);
    word /= kFanOut;
  }
}

int64_t Deck::Take(int64_t rank) {
  size_t word = 0;
  for (size_t level = levels_.size(); level-- > 0;) {
    const Node& node = levels_[level][word];
    size_t child = 0;
#pragma GCC unroll 8
    for (size_t i = 1; i < kFanOut; ++i) child += node[i] <= rank ? 1 : 0;
    rank -= node[child];
    word = word * kFanOut + child;
  }
  const int bit = SelectBit(words_[word], rank);
  words_[word] ^= uint64_t{1} << bit;
  Count(word, -1);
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
