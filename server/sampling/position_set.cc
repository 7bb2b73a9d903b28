#include "server/sampling/position_set.h"

#include <bit>

namespace replayring {

PositionSet::PositionSet(const disk::Checkpoint::Positions& saved)
    : first_word_(saved.first_word()) {
  for (const uint64_t word : saved.words()) {
    words_.push_back(word);
    size_ += std::popcount(word);
  }
}

void PositionSet::Add(int64_t position) {
  if (words_.empty()) first_word_ = position / kWordBits;
  while (first_word_ + std::ssize(words()) <= position / kWordBits) words_.push_back(0);
  words_.back() |= uint64_t{1} << position % kWordBits;
  ++size_;
}

int64_t PositionSet::DropBefore(int64_t position) {
  int64_t dropped = 0;
  for (; !words_.empty() && first_word_ < position / kWordBits; ++first_word_, words_.pop_front()) {
    dropped += std::popcount(words_.front());
  }
  if (!words_.empty() && first_word_ == position / kWordBits) {
    const uint64_t going = words_.front() & ((uint64_t{1} << position % kWordBits) - 1);
    dropped += std::popcount(going);
    words_.front() ^= going;
  }
  size_ -= dropped;
  return dropped;
}

bool PositionSet::Contains(int64_t position) const {
  const int64_t word = position / kWordBits - first_word_;
  return word >= 0 && word < std::ssize(words()) && (words_[word] >> position % kWordBits & 1) != 0;
}

std::optional<int64_t> PositionSet::From(int64_t position) const {
  position = std::max(position, first_word_ * kWordBits);
  uint64_t wanted = ~uint64_t{0} << position % kWordBits;
  for (int64_t word = position / kWordBits - first_word_; word < std::ssize(words()); ++word) {
    const uint64_t found = words_[word] & std::exchange(wanted, ~uint64_t{0});
    if (found != 0) return (first_word_ + word) * kWordBits + std::countr_zero(found);
  }
  return std::nullopt;
}

void PositionSet::Save(disk::Checkpoint::Positions& saved) const {
  saved.set_first_word(first_word_);
  saved.mutable_words()->Add(words().begin(), words().end());
}

}  // namespace replayring
