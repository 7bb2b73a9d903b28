#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

namespace replayring {

// For estimates of memory: an entry of 32 bytes, and the room that its queue keeps spare.
inline constexpr size_t kBytesPerEntry = 80;

// A queue in one array. Unlike std::deque it allocates nothing while empty, which matters with
// several for each of 100,000 streams, and it can be searched as a span.
template <typename T>
class SlidingVector {
 public:
  bool empty() const { return head_ == items_.size(); }
  size_t size() const { return items_.size() - head_; }
  std::span<const T> items() const { return std::span(items_).subspan(head_); }

  T& operator[](size_t index) { return items_[head_ + index]; }
  const T& operator[](size_t index) const { return items_[head_ + index]; }
  T& front() { return items_[head_]; }
  const T& front() const { return items_[head_]; }
  T& back() { return items_.back(); }
  const T& back() const { return items_.back(); }

  void push_back(T item) { items_.push_back(std::move(item)); }
  void pop_back() { items_.pop_back(); }

  void pop_front() {
    items_[head_++] = T();
    if (head_ < size()) return;
    items_.erase(items_.begin(), items_.begin() + static_cast<ptrdiff_t>(head_));
    head_ = 0;
    if (items_.capacity() > kSlack * (items_.size() + kSlack)) items_.shrink_to_fit();
  }

 private:
  static constexpr size_t kSlack = 4;

  std::vector<T> items_;
  size_t head_ = 0;
};

}  // namespace replayring
