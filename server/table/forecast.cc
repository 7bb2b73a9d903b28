#include "server/table/forecast.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "common/base/units.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

// Each record has at least one new frame for each stack or pair of twins.
size_t LeastRecordBytes(const TableSchema& schema) {
  size_t bytes = schema.stored.record_bytes();
  for (const FrameGroup& group : schema.shared)
    bytes += group.codec == v1::CODEC_UNSPECIFIED ? group.frame_bytes() : 0;
  return bytes;
}

}  // namespace

void Forecast::Update(const TableState& table, bool is_dropped) {
  // The size of text and of compressed values shows only in the records, and not in the first few.
  constexpr int64_t kTellingRecords = 16;
  const RecordStore& store = table.store;
  if (store.schema() == nullptr) return;
  const size_t streams = std::max<size_t>(store.streams().size(), 1);
  const size_t record_bytes =
      store.size() >= kTellingRecords ? store.record_bytes() : LeastRecordBytes(*store.schema());
  const int64_t full = is_dropped ? 0 : BytesWhenFull(store.options(), streams, record_bytes);
  if (full == bytes_) return;
  MemoryBudget& budget = environment_.pool.budget();
  const int64_t all = budget.Forecast(full - std::exchange(bytes_, full));
  if (full == 0 || std::cmp_less_equal(all, budget.growth_limit()) ||
      std::exchange(has_warned_, true))
    return;
  environment_.warn(absl::StrCat(
      "table ", Quote(table.name), " will not fit when it is full: its ", streams,
      " streams, with records of ", record_bytes, " bytes, will need ", FormatBytes(full),
      " and all tables ", FormatBytes(all), ", but writes are refused at ",
      FormatBytes(budget.growth_limit()), ", which is 90% of --memory-limit"));
}

}  // namespace replayring
