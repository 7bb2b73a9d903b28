#include "server/records/record_reader.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/base/prefetch.h"

namespace replayring {
namespace {

// From a stream to a row are four pointers. Following each for all slices lets their misses
// overlap.
void PrefetchColumns(const Ring* const* rings, std::span<const Slice> slices,
                     std::span<const size_t> fields) {
  const auto for_each_column = [&](auto visit) {
    for (size_t j = 0; j < slices.size(); ++j) {
      for (size_t i = 0; i < fields.size() && slices[j].records.size() > 0; ++i) {
        visit(rings[j]->column(fields[i]), slices[j].records.start);
      }
    }
  };
  for_each_column([](const Column& column, int64_t) {
    PrefetchLine(&column);
    PrefetchLine(reinterpret_cast<const char*>(&column + 1) - 1);
  });
  for (const int level : {0, 1}) {
    for_each_column([&](const Column& column, int64_t start) { column.Prefetch(level, start); });
  }
}

}  // namespace

RecordReader::RecordReader(std::shared_ptr<const TableSchema> schema, std::vector<size_t> fields,
                           int64_t slices, int64_t length, std::span<char* const> places)
    : schema_(std::move(schema)), fields_(std::move(fields)) {
  gathers_.reserve(fields_.size());
  for (size_t i = 0; i < fields_.size(); ++i) {
    const Field& field = schema_->stored.fields()[fields_[i]];
    i < places.size() && places[i] != nullptr
        ? gathers_.emplace_back(field, slices * length, places[i])
        : gathers_.emplace_back(field, slices * length, length);
  }
}

size_t RecordReader::CostOfSlice(const Schema& stored, std::span<const size_t> fields,
                                 int64_t length) {
  constexpr size_t kUsualBlockBytes = size_t{64} << 10;
  size_t cost = 0;
  for (const size_t index : fields) {
    const Field& field = stored.fields()[index];
    const size_t blocks =
        IsText(field.dtype) ? length / 8 : length * field.bytes() / kUsualBlockBytes;
    const size_t bytes = length * field.bytes();
    cost += 1 + blocks + (bytes < kMaxPlacedRunBytes ? bytes / 1024 : 0);
  }
  return cost;
}

void RecordReader::Add(RecordStore& store, std::span<const Slice> slices) {
  store.CatchUp(slices);
  // Field by field within a group, whose streams then stay in the cache.
  constexpr size_t kGroupSlices = 128;
  constexpr size_t kStreamsThatStayCached = 64;
  std::array<const Ring*, kGroupSlices> rings{};
  for (size_t first = 0; first < slices.size(); first += kGroupSlices) {
    const std::span<const Slice> group =
        slices.subspan(first, std::min(kGroupSlices, slices.size() - first));
    for (size_t j = 0; j < group.size(); ++j)
      rings[j] = &store.streams().AtSlot(group[j].slot).ring;
    if (store.streams().size() > kStreamsThatStayCached)
      PrefetchColumns(rings.data(), group, fields_);
    for (size_t i = 0; i < fields_.size(); ++i) {
      const size_t field = fields_[i];
      Gather& gather = gathers_[i];
      for (size_t j = 0; j < group.size(); ++j) {
        if (group[j].records.size() > 0) rings[j]->column(field).Read(group[j].records, gather);
      }
    }
  }
  for (Gather& gather : gathers_) gather.Settle();
}

size_t RecordReader::bytes() const {
  size_t bytes = 0;
  for (const Gather& gather : gathers_) bytes += gather.bytes();
  return bytes;
}

size_t RecordReader::copied_text_bytes() const {
  size_t bytes = 0;
  for (const Gather& gather : gathers_) bytes += gather.copied_text_bytes();
  return bytes;
}

std::vector<Tensor> RecordReader::Finish() && {
  std::vector<Tensor> columns;
  columns.reserve(gathers_.size());
  for (Gather& gather : gathers_) columns.push_back(std::move(gather).Finish());
  return columns;
}

Tensor ReadField(RecordStore& store, const TableSchema& schema, size_t field, const Slice& slice) {
  if (field >= store.schema()->stored.fields().size())
    return schema.StoredDefault(field).Repeat(slice.records.size());
  RecordReader reader(store.schema(), {field}, 1, slice.records.size());
  reader.Add(store, {&slice, 1});
  return std::move(reader).Finish()[0];
}

Boundaries ReadBoundaries(RecordStore& store, const TableSchema& schema,
                          const BoundaryColumns& columns, const Slice& slice) {
  const std::vector<size_t> fields = columns.All();
  std::vector<ColumnSource> sources;
  sources.reserve(fields.size());
  for (const size_t field : fields) sources.emplace_back(ReadField(store, schema, field, slice));
  return {columns, slice.records.size(), [&](size_t field) -> const ColumnSource& {
            return sources[std::ranges::find(fields, field) - fields.begin()];
          }};
}

}  // namespace replayring
