#pragma once

// A call that has to wait holds no thread. It fails with TIMEOUT, whose message says what it waits
// for, and leaves a Waiter behind. When that is woken, it tries again.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"

namespace replayring {

class Wakeups;

class Waiter {
 public:
  virtual ~Waiter() = default;
  // Called with no lock held, once for each time that it was parked and not taken back.
  virtual void Wake(Wakeups& wakeups) = 0;
};

// Waiters that a call has set free. They are woken when this goes out of scope, by when the call
// has let go of its locks and sent its own reply. Those that they free in turn join the same list,
// so a chain of any length needs no stack.
class Wakeups {
 public:
  Wakeups() = default;
  Wakeups(const Wakeups&) = delete;
  Wakeups& operator=(const Wakeups&) = delete;
  ~Wakeups();

  void Add(std::shared_ptr<Waiter> waiter) { waiters_.push_back(std::move(waiter)); }

 private:
  std::vector<std::shared_ptr<Waiter>> waiters_;
};

// Parked waiters in order of arrival, each with a number that says what it needs. Its owner guards
// it with a lock.
class WaitList {
 public:
  WaitList() = default;
  // It keeps time by this clock, which must outlive it.
  explicit WaitList(const std::function<int64_t()>& now_micros) : now_micros_(&now_micros) {}

  size_t size() const { return entries_.size(); }
  // For how long it has not been empty, in all. It needs a clock.
  double busy_seconds() const;

  // Does nothing for a null waiter, which stands for a call that will not wait.
  void Park(std::shared_ptr<Waiter> waiter, int64_t need = 0);
  void Unpark(const Waiter& waiter);

  void WakeIf(absl::FunctionRef<bool(int64_t)> is_met, Wakeups& wakeups);
  void WakeAll(Wakeups& wakeups);

 private:
  struct Entry {
    std::shared_ptr<Waiter> waiter;
    int64_t need;
  };
  int64_t MicrosSinceFilled() const;
  void RemoveIf(absl::FunctionRef<bool(const Entry&)> is_gone);

  std::vector<Entry> entries_;
  const std::function<int64_t()>* now_micros_ = nullptr;
  int64_t filled_at_ = 0;
  int64_t busy_micros_ = 0;
};

}  // namespace replayring
