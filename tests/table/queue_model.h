#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "replayring/disk/format.pb.h"
#include "tests/table/test_table.h"

namespace replayring {

// Two leased views of one table, of which the second comes after the first, kept in the plainest
// way: every unit that there has ever been, with its state in each.
class QueueModel {
 public:
  static constexpr int kViews = 2;
  static constexpr int kStreams = 2;

  struct Rules {
    int64_t capacity = 0;
    // 0 for episodes.
    size_t slice_len = 0;
    int64_t lease_micros = 0;
    // 0 for any number.
    int64_t max_deliveries = 0;
    // The second view does.
    bool blocks = false;
  };
  struct Unit {
    int stream;
    int64_t start;
    std::vector<int64_t> values;
    // The lowest of its records.
    int64_t version;
    std::array<disk::UnitState, kViews> states{disk::UNIT_STATE_QUEUED, disk::UNIT_STATE_AWAITED};
    std::array<int64_t, kViews> deliveries{};
  };
  struct Lease {
    int view;
    std::vector<size_t> units;
    int64_t deadline;
    bool is_open = true;
    bool is_acknowledged = false;
  };

  explicit QueueModel(const Rules& rules) : rules_(rules) {}

  const Rules& rules() const { return rules_; }
  const std::vector<Unit>& units() const { return units_; }
  const std::vector<Lease>& leases() const { return leases_; }
  int64_t end(int stream) const { return ends_[stream]; }
  int64_t Count(int view, disk::UnitState state) const;

  // Returns false if it has to wait.
  bool Append(int stream, const Step& step);
  // Returns the index of its lease, or nothing if it has to wait.
  std::optional<size_t> Sample(int view, size_t count, int64_t min_version);
  bool Acknowledge(size_t index);
  // Returns whether it is open.
  bool Renew(size_t lease);
  void Release(size_t index, bool was_seen);
  void Pass(int64_t micros);
  // With a new clock.
  void RestartCleanly();

 private:
  void Settle(Unit& unit, int view, disk::UnitState state);

  Rules rules_;
  int64_t now_ = 0;
  std::array<int64_t, kStreams> ends_{};
  std::array<std::vector<Step>, kStreams> incomplete_;
  std::vector<Unit> units_;
  std::vector<Lease> leases_;
};

inline bool IsSettled(disk::UnitState state) { return state >= disk::UNIT_STATE_FINISHED; }

}  // namespace replayring
