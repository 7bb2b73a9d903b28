#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "replayring/disk/format.pb.h"
#include "server/storage/range.h"

namespace replayring {

// The batches of a view that have been served and are not yet acknowledged, each under a number
// and with a deadline. It also remembers which numbers were acknowledged, so that saying so again
// gets the same answer.
class Leases {
 public:
  struct Lease {
    // Some may have been evicted since, and after a restart those are no longer listed.
    std::vector<Slice> units;
    size_t served = 0;
    int64_t deadline = 0;
  };

  // Numbers are good only with their `series`, which is random.
  explicit Leases(uint64_t series) : series_(series) {}

  uint64_t series() const { return series_; }
  size_t size() const { return open_.size(); }
  size_t index_bytes() const;

  uint64_t Open(std::vector<Slice> units, int64_t deadline);
  // Null if it is not open.
  const Lease* Find(uint64_t number) const;
  // For one that is open.
  void Renew(uint64_t number, int64_t deadline);
  // Returns its units, or none if it was not open.
  std::vector<Slice> Close(uint64_t number);

  struct Due {
    int64_t deadline;
    uint64_t number;
    auto operator<=>(const Due&) const = default;
  };
  std::optional<Due> FirstDue() const {
    return due_.empty() ? std::nullopt : std::optional(*due_.begin());
  }

  void NoteAcknowledged(uint64_t number);
  bool WasAcknowledged(uint64_t number) const;

  void Save(disk::Checkpoint::Queue& saved) const;
  void Restore(const disk::Checkpoint::Queue& saved);
  // Gives those that were restored their units, which are saved with the streams.
  void Resume(absl::btree_map<uint64_t, std::vector<Slice>> units, int64_t deadline);

 private:
  void Put(uint64_t number, Lease lease);

  uint64_t series_;
  uint64_t next_ = 1;
  absl::btree_map<uint64_t, Lease> open_;
  absl::btree_set<Due> due_;
  size_t units_ = 0;
  // From the start of each run of numbers to its stop.
  absl::btree_map<uint64_t, uint64_t> acknowledged_;
};

}  // namespace replayring
