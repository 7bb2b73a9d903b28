#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "replayring/v1/table.pb.h"
#include "server/runtime/wait_list.h"
#include "server/views/stopwatch.h"

namespace replayring {

class View;

// The writes that a table's views hold back. Those that pacing holds go on in the order in which
// they came. One that a queue blocks holds up no other, since the queue may need that one to move
// on.
class WaitingWrites {
 public:
  explicit WaitingWrites(const std::function<int64_t()>& now_micros) : time_(now_micros) {}

  bool empty() const { return writes_.empty() && blocked_.empty(); }
  bool has_blocked() const { return !blocked_.empty(); }

  // Parks the waiter and returns false if a view holds writes back, or an earlier one has yet to
  // leave.
  bool Admit(const View* holding_back, const std::shared_ptr<Waiter>& waiter);
  // Call it after a change to what holds writes back.
  void WakeAdmitted(const View* holding_back);
  // Parks the waiter until the queues' progress is another than it is now.
  void Block(const std::string& view, uint64_t progress, const std::shared_ptr<Waiter>& waiter);
  void Unblock(const Waiter* waiter);
  void WakeBlocked(uint64_t progress);
  int64_t CountBlocked(const std::string& view) const;

  // For changes that may fail them.
  void WakeAll() {
    writes_.WakeAll();
    blocked_.WakeAll();
  }
  void Unpark(const Waiter* waiter);

  void AddStats(v1::TableStats& stats) const;

 private:
  // Each with the view that it was last told to wait for, if any.
  WaitList<const View*> writes_;
  // Each with its view, and the progress at that time.
  WaitList<std::pair<std::string, uint64_t>> blocked_;
  Stopwatch time_;
};

}  // namespace replayring
