#include "server/records/overwrite.h"

#include <algorithm>
#include <utility>

namespace replayring {

absl::Status Overwrite::CheckRoom(StepLock& lock) const {
  size_t bytes = 0;
  MemoryUse use = MemoryUse::Replacement();
  for (size_t i = 0; i < fields_.size(); ++i) {
    if (!may_be_read() && !IsText(sources_[i].tensor().dtype())) continue;
    const void* last_counted = nullptr;
    for (const Target& target : targets_) {
      const Column& column = target.rows.stream->ring.column(fields_[i]);
      bytes += column.BytesToCopy(target.positions(), last_counted);
      bytes += sources_[i].TextBytes(target.rows.first_row, target.rows.count);
      use.frees += column.TextBytes(target.positions());
      lock.Spend(1);
    }
  }
  return bytes > 0 ? store_.budget().CheckRoom(bytes, use) : absl::OkStatus();
}

size_t Overwrite::Apply(size_t index) {
  // That of packing the pages around some texts again.
  constexpr size_t kCostOfText = 32;
  if (is_applied_[index]) return 0;
  is_applied_[index] = true;
  const Target& target = targets_[index];
  const auto& [stream, first_row, count] = target.rows;
  if (index + 2 < targets_.size()) {
    targets_[index + 2].rows.stream->ring.PrefetchColumns();
    const Target& next = targets_[index + 1];
    for (const size_t field : fields_)
      next.rows.stream->ring.column(field).Prefetch(1, next.position);
  }
  size_t cost = 0;
  for (size_t i = 0; i < fields_.size(); ++i) {
    const Field& field = store_.schema()->stored.fields()[fields_[i]];
    Column& column = stream->ring.column(fields_[i]);
    const size_t text_bytes = sources_[i].TextBytes(first_row, count);
    store_.text_bytes_ += text_bytes - column.TextBytes(target.positions());
    const SourceRows rows{target.position, count, sources_[i], first_row};
    may_be_read() ? column.Overwrite(rows, store_.pool_) : column.Fill(rows, store_.pool_);
    cost += (IsText(field.dtype) ? kCostOfText : 1) + (count * field.bytes() + text_bytes) / 1024;
  }
  if (store_.mode_ == RecordStore::Mode::kJournaled) {
    store_.updated_fields_.insert(fields_.begin(), fields_.end());
    stream->updated.Add(target.positions(), records_per_group_);
  }
  return cost;
}

absl::Status Overwrite::Run(StepLock& lock) {
  constexpr size_t kGroupBytes = size_t{32} << 10;
  RR_RETURN_IF_ERROR(CheckRoom(lock));
  if (const Schema& schema = store_.schema()->stored; !schema.has_text()) {
    records_per_group_ += static_cast<int64_t>(kGroupBytes / (schema.record_bytes() + 1));
  }
  is_applied_.resize(targets_.size());
  store_.overwrite_in_progress_ = this;
  for (size_t index = 0; index < targets_.size(); ++index) lock.Spend(Apply(index));
  store_.overwrite_in_progress_ = nullptr;
  return absl::OkStatus();
}

void Overwrite::ApplyWithin(const Slice& slice) {
  const auto end_of = [](const Target& t) {
    return std::pair(t.rows.stream->slot, t.positions().stop);
  };
  for (auto target = std::ranges::upper_bound(targets_, std::pair(slice.slot, slice.records.start),
                                              {}, end_of);
       target != targets_.end() && target->rows.stream->slot == slice.slot &&
       target->position < slice.records.stop;
       ++target) {
    Apply(target - targets_.begin());
  }
}

}  // namespace replayring
