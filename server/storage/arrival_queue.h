#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "server/storage/sliding_vector.h"

namespace replayring {

// Items from many streams in the order in which they arrived: fresh windows, or single records.
// An item is known by its first position. Each stream's items leave from its front.
//
// Evenly spaced items share one entry, so neither a long write nor streams that take turns cost
// memory for each item.
class ArrivalQueue {
 public:
  // `count` items of one stream that follow each other, both there and in the queue.
  struct Run {
    size_t stream;
    int64_t position;
    int64_t count;
    // Set by Peek, for PutBack.
    int64_t arrival = 0;
    int64_t arrival_step = 0;
  };

  // `count` items of one stream, whose arrival numbers are evenly spaced.
  struct Entry {
    int64_t position = 0;
    int64_t count = 0;
    int64_t arrival = 0;
    int64_t arrival_step = 0;
  };

  // An item is `item_length` records.
  explicit ArrivalQueue(int64_t item_length) : item_length_(item_length) {}

  int64_t size() const { return size_; }
  size_t entry_count() const { return entry_count_; }

  // The first item has the number `arrival`, and each later one `item_length` more. The numbers
  // must be higher than the stream's earlier ones.
  void Push(const Run& run, int64_t arrival);
  // Removes the stream's items that start before `position`, and returns how many they were.
  int64_t DropBefore(size_t stream, int64_t position);

  // The position of the stream's first item, if it has one.
  std::optional<int64_t> Front(size_t stream) const {
    if (stream >= streams_.size() || streams_[stream].empty()) return std::nullopt;
    return streams_[stream].front().position;
  }
  // The oldest `count` items, or all if there are fewer. Of two that tie, the lower stream's is
  // first.
  std::vector<Run> Peek(int64_t count) const;

  // Returns runs that Peek gave, and that were then dropped, to their old places.
  void PutBack(std::vector<Run> runs);

  // A stream's entries as a checkpoint has them: four numbers each, in the order of Entry's.
  std::span<const int64_t> Save(size_t stream) const;
  // The stream must have no items.
  void Restore(size_t stream, std::span<const int64_t> numbers);

 private:
  void Add(size_t stream, const Entry& entry);
  bool Merge(Entry& last, const Entry& next) const;

  int64_t item_length_;
  int64_t size_ = 0;
  size_t entry_count_ = 0;
  std::vector<SlidingVector<Entry>> streams_;
  // The arrival of each stream's first item, and the stream.
  absl::btree_set<std::pair<int64_t, size_t>> fronts_;
};

}  // namespace replayring
