#include "server/records/by_stream.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

namespace replayring {
namespace {

size_t SlotOf(const PlacedRows& part) { return part.rows.stream->slot; }

void SortBySlot(std::vector<PlacedRows>& parts) {
  if (std::ranges::is_sorted(parts, {}, SlotOf)) return;
  const size_t slots = SlotOf(std::ranges::max(parts, {}, SlotOf)) + 1;
  if (slots > 8 * parts.size()) {
    std::ranges::sort(
        parts, {}, [](const PlacedRows& part) { return std::pair(SlotOf(part), part.position); });
    return;
  }
  std::vector<uint32_t> places(slots + 1);
  for (const PlacedRows& part : parts) ++places[SlotOf(part) + 1];
  std::partial_sum(places.begin(), places.end(), places.begin());
  std::vector<PlacedRows> sorted(parts.size());
  for (const PlacedRows& part : parts) sorted[places[SlotOf(part)]++] = part;
  parts = std::move(sorted);
}

template <size_t kRowBytes>
void CopyRows(const char* from, size_t row_bytes, std::span<const uint32_t> rows, char* out) {
  // A size that is known here makes each copy one move.
  const size_t size = kRowBytes > 0 ? kRowBytes : row_bytes;
  for (size_t i = 0; i < rows.size(); ++i) std::memcpy(out + i * size, from + rows[i] * size, size);
}

Tensor TakeRows(const Tensor& column, std::span<const uint32_t> rows) {
  const Bytes bytes = column.bytes().Flatten();
  const size_t size = bytes.size / column.shape()[0];
  Buffer buffer(rows.size() * size);
  const auto copy = size == 1   ? CopyRows<1>
                    : size == 4 ? CopyRows<4>
                    : size == 8 ? CopyRows<8>
                                : CopyRows<0>;
  if (size > 0) copy(bytes.data, size, rows, buffer.data());
  return {column.dtype(), ReplaceLeading(column.shape(), 1, {std::ssize(rows)}),
          std::move(buffer).Freeze()};
}

}  // namespace

std::vector<ColumnSource> GroupByStream(std::vector<PlacedRows>& parts,
                                        std::span<const ColumnSource> sources) {
  // More would hold the table's lock for too long in one go.
  constexpr size_t kMaxCopiedBytes = size_t{4} << 20;
  if (parts.size() < 2) return {};
  SortBySlot(parts);
  size_t bytes = 0;
  for (const ColumnSource& source : sources) {
    if (IsText(source.tensor().dtype())) return {};
    bytes += source.tensor().bytes().size();
  }
  if (bytes > std::min(kMaxCopiedBytes, parts.size() * sources.size() * kMinDeferredBytes / 2))
    return {};

  std::vector<uint32_t> rows;
  std::vector<PlacedRows> joined;
  for (const auto& [part, position] : parts) {
    if (joined.empty() || joined.back().rows.stream != part.stream ||
        joined.back().positions().stop != position) {
      joined.push_back({{part.stream, std::ssize(rows), 0}, position});
    }
    joined.back().rows.count += part.count;
    for (int64_t i = 0; i < part.count; ++i) rows.push_back(part.first_row + i);
  }
  if (2 * joined.size() > parts.size()) return {};
  parts = std::move(joined);
  std::vector<ColumnSource> grouped;
  grouped.reserve(sources.size());
  for (const ColumnSource& source : sources) grouped.emplace_back(TakeRows(source.tensor(), rows));
  return grouped;
}

}  // namespace replayring
