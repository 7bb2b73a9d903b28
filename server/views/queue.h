#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "replayring/v1/table.pb.h"
#include "server/sampling/leases.h"
#include "server/sampling/unit_queue.h"

namespace replayring {

// What a view keeps if it must lose nothing: each of its units, and the leases on them. It holds no
// lock and reads no clock. leasing.h has the calls that work on it.
struct Queue {
  explicit Queue(uint64_t series) : leases(series) {}

  // Those of a lease's units that it still has. Others have been evicted.
  std::vector<Slice> StillLeased(uint64_t number, std::span<const Slice> served) const;
  // After a crash.
  void ForgetLeases(uint64_t series);
  void AddStats(v1::TableStats::Queue& stats) const;

  UnitQueue units;
  Leases leases;
  // The view's lease. One that is altered away still holds for the leases that are open.
  int64_t lease_micros = 0;
  // The journal's number for the last acknowledgement.
  uint64_t last_event = 0;
  // When the alarm for the next deadline goes off, if one is set.
  int64_t alarm = 0;
};

}  // namespace replayring
