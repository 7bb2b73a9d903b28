#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "server/records/by_stream.h"
#include "server/records/record_store.h"
#include "server/runtime/step_lock.h"

namespace replayring {

// Gives new values to some fields of records that are held. It takes effect at one instant, though
// it works in steps: whoever reads a record between two of them applies that record's part first.
class Overwrite {
 public:
  using Target = PlacedRows;

  // `sources` has one for each of `fields`. The targets are in order of slot and position.
  Overwrite(RecordStore& store, std::span<const size_t> fields,
            std::span<const ColumnSource> sources, std::span<const Target> targets)
      : store_(store), fields_(fields), sources_(sources), targets_(targets) {}

  // If it fails, for lack of memory, no record has changed. Between its steps records may be read,
  // but none may be written or evicted.
  absl::Status Run(StepLock& lock);

  void ApplyWithin(const Slice& slice);

 private:
  bool may_be_read() const { return store_.mode_ != RecordStore::Mode::kRecovering; }
  absl::Status CheckRoom(StepLock& lock) const;
  // Returns its cost.
  size_t Apply(size_t index);

  RecordStore& store_;
  std::span<const size_t> fields_;
  std::span<const ColumnSource> sources_;
  std::span<const Target> targets_;
  std::vector<bool> is_applied_;
  // How many records make one entry of a stream's `updated`.
  int64_t records_per_group_ = 1;
};

}  // namespace replayring
