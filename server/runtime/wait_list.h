#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "server/runtime/attempt.h"

namespace replayring {

// Parked waiters in order of arrival, each with what it needs. Its owner guards it with a lock.
template <typename Need = std::monostate>
class WaitList {
 public:
  struct Entry {
    // Once, until it is parked again.
    void Wake() {
      if (!std::exchange(is_woken, true)) waiter->Wake();
    }

    std::shared_ptr<Waiter> waiter;
    Need need;
    bool is_woken = false;
  };

  bool empty() const { return entries_.empty(); }
  size_t size() const { return entries_.size(); }
  // Waking one of these leaves it in its place, for calls that are served in order.
  std::span<Entry> entries() { return entries_; }
  std::span<const Entry> entries() const { return entries_; }
  bool HasOthersBefore(const Waiter* waiter) const {
    return !entries_.empty() && entries_.front().waiter.get() != waiter;
  }

  // A waiter that is here already keeps its place. A null one is ignored.
  void Park(const std::shared_ptr<Waiter>& waiter, Need need = {}) {
    if (waiter == nullptr) return;
    const auto found = std::ranges::find(entries_, waiter, &Entry::waiter);
    Entry entry{waiter, std::move(need)};
    found != entries_.end() ? void(*found = std::move(entry))
                            : entries_.push_back(std::move(entry));
  }

  // Returns whether it was here.
  bool Unpark(const Waiter* waiter) {
    return std::erase_if(entries_, [&](const Entry& e) { return e.waiter.get() == waiter; }) > 0;
  }

  void WakeFirst() {
    if (!entries_.empty()) entries_.front().Wake();
  }

  void WakeAll() {
    for (Entry& entry : entries_) entry.Wake();
  }

  // Wakes and removes those whose need is met.
  template <typename Predicate>
  void Release(Predicate is_met) {
    for (Entry& entry : entries_) {
      if (is_met(entry.need)) entry.Wake();
    }
    std::erase_if(entries_, [](const Entry& entry) { return entry.is_woken; });
  }

 private:
  std::vector<Entry> entries_;
};

}  // namespace replayring
