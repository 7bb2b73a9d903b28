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
    char* const place = i < places.size() ? places[i] : nullptr;
    if (schema_->GroupOf(fields_[i]) != nullptr) {
      gathers_.emplace_back(FrameGather(*schema_, fields_[i], slices, place));
    } else {
      gathers_.emplace_back(place != nullptr ? Gather(field, slices * length, place)
                                             : Gather(field, slices * length, length));
    }
  }
}

RecordReader RecordReader::WithLinks(std::shared_ptr<const TableSchema> schema,
                                     std::vector<size_t> fields, int64_t length) {
  RecordReader reader(std::move(schema), {}, 1, length);
  reader.fields_ = std::move(fields);
  for (const size_t field : reader.fields_)
    reader.gathers_.emplace_back(Gather(reader.schema_->stored.fields()[field], length, length));
  return reader;
}

size_t RecordReader::CostOfSlice(const TableSchema& schema, std::span<const size_t> fields,
                                 int64_t length) {
  constexpr size_t kUsualBlockBytes = size_t{64} << 10;
  size_t cost = 0;
  for (const size_t index : fields) {
    if (const FrameGroup* group = schema.GroupOf(index)) {
      cost += 2 + length + group->reach();
      continue;
    }
    const Field& field = schema.stored.fields()[index];
    const size_t blocks =
        IsText(field.dtype) ? length / 8 : length * field.bytes() / kUsualBlockBytes;
    const size_t bytes = length * field.bytes();
    cost += 1 + blocks + (bytes < kMaxPlacedRunBytes ? bytes / 1024 : 0);
  }
  return cost;
}

void RecordReader::Add(RecordStore& store, std::span<const Slice> slices,
                       std::span<const Slice> later, const std::vector<bool>& is_later) {
  store.CatchUp(slices);
  store.CatchUp(later);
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
      const Slice* from = !later.empty() && is_later[i] ? &later[first] : group.data();
      Gather* gather = std::get_if<Gather>(&gathers_[i]);
      for (size_t j = 0; j < group.size(); ++j) {
        if (from[j].records.size() == 0) continue;
        gather != nullptr ? rings[j]->column(field).Read(from[j].records, *gather)
                          : std::get<FrameGather>(gathers_[i]).Add(*rings[j], from[j].records);
      }
    }
  }
  for (auto& any : gathers_) {
    if (auto* gather = std::get_if<Gather>(&any)) gather->Settle();
  }
}

size_t RecordReader::bytes() const {
  size_t bytes = 0;
  for (const auto& any : gathers_)
    bytes += std::visit([](const auto& gather) { return gather.bytes(); }, any);
  return bytes;
}

size_t RecordReader::copied_text_bytes() const {
  size_t bytes = 0;
  for (const auto& any : gathers_) {
    if (const auto* gather = std::get_if<Gather>(&any)) bytes += gather->copied_text_bytes();
  }
  return bytes;
}

absl::StatusOr<std::vector<Tensor>> RecordReader::Finish() && {
  std::vector<Tensor> columns;
  columns.reserve(gathers_.size());
  for (auto& any : gathers_) {
    if (auto* gather = std::get_if<Gather>(&any)) {
      columns.push_back(std::move(*gather).Finish());
      continue;
    }
    RR_ASSIGN_OR_RETURN(Tensor column, std::get<FrameGather>(std::move(any)).Finish());
    columns.push_back(std::move(column));
  }
  return columns;
}

Tensor ReadField(RecordStore& store, const TableSchema& schema, size_t field,
                 std::span<const Slice> slices) {
  int64_t records = 0;
  int64_t longest = 0;
  for (const Slice& slice : slices) {
    records += slice.records.size();
    longest = std::max(longest, slice.records.size());
  }
  if (field >= store.schema()->stored.fields().size())
    return schema.StoredDefault(field).Repeat(records);
  RecordReader reader(store.schema(), {field}, std::ssize(slices), longest);
  reader.Add(store, slices);
  return std::move(reader).Finish()->front();
}

Boundaries ReadBoundaries(RecordStore& store, const TableSchema& schema,
                          const BoundaryColumns& columns, std::span<const Slice> slices) {
  const std::vector<size_t> fields = columns.All();
  std::vector<ColumnSource> sources;
  sources.reserve(fields.size());
  for (const size_t field : fields) sources.emplace_back(ReadField(store, schema, field, slices));
  int64_t records = 0;
  for (const Slice& slice : slices) records += slice.records.size();
  return {columns, records, [&](size_t field) -> const ColumnSource& {
            return sources[std::ranges::find(fields, field) - fields.begin()];
          }};
}

}  // namespace replayring
