#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "common/base/rope.h"
#include "replayring/disk/format.pb.h"
#include "server/runtime/attempt.h"

namespace replayring {

// Where tables put the events that must survive a crash. It is thread-safe, and no call waits for
// the disk, so tables call it under their locks and the events are in the order of their effects.
class Journal {
 public:
  virtual ~Journal() = default;

  // NO_ROOM if the disk is failing.
  virtual absl::Status AdmitChange() = 0;
  // Also NO_ROOM if it is nearly full, and waits while the disk lags far behind.
  virtual Attempt<Done> AdmitRecords(size_t bytes, const Caller& caller) = 0;
  // Returns the event's number. An event that was admitted is kept until the disk takes it.
  virtual uint64_t Append(disk::Event event, Rope data) = 0;

  virtual uint64_t last() const = 0;
  virtual uint64_t durable() const = 0;
  // How long the oldest event that is not yet durable has waited.
  virtual double LagSeconds() const = 0;
  // True if the event is durable. Otherwise it parks the waiter until it is.
  virtual bool AwaitDurable(uint64_t event, const std::shared_ptr<Waiter>& waiter) = 0;
  virtual void Unpark(const Waiter& waiter) = 0;
  // Syncs what there is now, without waiting for more to share the sync.
  virtual void Hurry() = 0;
};

}  // namespace replayring
