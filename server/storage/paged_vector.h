#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <vector>

namespace replayring {

// An array in pages, so that growing it never copies more than one of them.
template <typename T>
class PagedVector {
 public:
  // Items within a multiple of this lie next to each other.
  static constexpr size_t kPageItems = 4096;

  size_t size() const { return size_; }
  T& operator[](size_t index) { return pages_[index / kPageItems][index % kPageItems]; }
  const T& operator[](size_t index) const { return pages_[index / kPageItems][index % kPageItems]; }

  // Adds default items until there are `size`.
  void Grow(size_t size) {
    while (size_ < size) {
      if (size_ % kPageItems == 0) pages_.emplace_back();
      std::vector<T>& last = pages_.back();
      const size_t added = std::min(size - size_, kPageItems - last.size());
      last.reserve(std::bit_ceil(last.size() + added));
      last.resize(last.size() + added);
      size_ += added;
    }
  }

 private:
  std::vector<std::vector<T>> pages_;
  size_t size_ = 0;
};

}  // namespace replayring
