#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "replayring/disk/format.pb.h"
#include "server/storage/range.h"
#include "server/storage/sliding_vector.h"

namespace replayring {

// Some positions of one stream, at one bit for each that lies between them. They come in rising
// order and go from the front.
class PositionSet {
 public:
  static constexpr int64_t kWordBits = 64;

  PositionSet() = default;
  explicit PositionSet(const disk::Checkpoint::Positions& saved);

  int64_t size() const { return size_; }
  size_t bytes() const { return 2 * words_.size() * sizeof(uint64_t); }
  // Bit i of word w stands for the position 64 * (first_word + w) + i.
  int64_t first_word() const { return first_word_; }
  std::span<const uint64_t> words() const { return words_.items(); }

  void Add(int64_t position);
  // Returns how many they were.
  int64_t DropBefore(int64_t position);

  bool Contains(int64_t position) const;
  // The first that is not before `position`.
  std::optional<int64_t> From(int64_t position) const;

  void Save(disk::Checkpoint::Positions& saved) const;

 private:
  int64_t first_word_ = 0;
  SlidingVector<uint64_t> words_;
  int64_t size_ = 0;
};

}  // namespace replayring
