#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "replayring/v1/table.pb.h"
#include "server/runtime/wait_list.h"
#include "server/table/stopwatch.h"

namespace replayring {

// The writes that a table's views hold back. They go on in the order in which they came.
class WaitingWrites {
 public:
  explicit WaitingWrites(const std::function<int64_t()>& now_micros) : time_(now_micros) {}

  bool empty() const { return writes_.empty(); }

  // Parks the waiter and returns false if writes are held back, or an earlier one has yet to leave.
  bool Admit(bool is_held_back, const std::shared_ptr<Waiter>& waiter);
  // Call it after a change to what holds writes back.
  void WakeAdmitted(bool is_held_back);
  // For changes that may fail them.
  void WakeAll() { writes_.WakeAll(); }
  void Unpark(const Waiter* waiter);

  void AddStats(v1::TableStats& stats) const;

 private:
  // Each with whether it was last told that it is held back.
  WaitList<bool> writes_;
  Stopwatch time_;
};

}  // namespace replayring
