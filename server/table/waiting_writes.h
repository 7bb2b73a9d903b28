#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "replayring/v1/table.pb.h"
#include "server/runtime/wait_list.h"
#include "server/table/stopwatch.h"

namespace replayring {

class View;

// The writes that a table's views hold back. They go on in the order in which they came.
class WaitingWrites {
 public:
  explicit WaitingWrites(const std::function<int64_t()>& now_micros) : time_(now_micros) {}

  bool empty() const { return writes_.empty(); }

  // Parks the waiter and returns false if a view holds writes back, or an earlier one has yet to
  // leave.
  bool Admit(const View* holding_back, const std::shared_ptr<Waiter>& waiter);
  // Call it after a change to what holds writes back.
  void WakeAdmitted(const View* holding_back);
  // For changes that may fail them.
  void WakeAll() { writes_.WakeAll(); }
  void Unpark(const Waiter* waiter);

  void AddStats(v1::TableStats& stats) const;

 private:
  // Each with the view that it was last told to wait for, if any.
  WaitList<const View*> writes_;
  Stopwatch time_;
};

}  // namespace replayring
