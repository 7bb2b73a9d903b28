#include "server/table/saved_records.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/limits.h"
#include "server/records/overwrite.h"
#include "server/records/record_reader.h"
#include "server/schema/edits.h"

namespace replayring {
namespace {

constexpr int64_t kImageBytes = int64_t{1} << 20;
constexpr int64_t kMaxImageRecords = 8192;

std::vector<size_t> FieldsToSave(RecordStore& store, const ImageRequest& request) {
  std::vector<size_t> fields = store.schema()->stored.AllFields();
  if (request.part == ImageRequest::Part::kAllFields) return fields;
  // With those of updates since the snapshot, or one of them could be saved by half.
  std::erase_if(fields, [&](size_t field) {
    return !request.earlier_fields->contains(field) && !store.updated_fields().contains(field);
  });
  return fields;
}

// Null if those priorities have been forgotten, or in recovery are yet to be indexed.
ViewIndex* FindPrioritySet(const TableState& table, uint64_t set) {
  for (const auto& view : table.views.all()) {
    const ViewDefinition& indexed = view->index().definition();
    if (view->index().is_complete() && indexed.has_priorities() && indexed.priority_set == set)
      return &view->index();
  }
  return nullptr;
}

}  // namespace

Rope CaptureImage(Table& table, const ImageRequest& request, Range& rest, disk::Image& image) {
  std::vector<Tensor> columns;
  std::optional<RecordReader> reader;
  {
    const Table::Lock lock(table);
    const Stream* stream = lock->store.streams().FindBySerial(request.serial);
    const bool of_weights = request.part == ImageRequest::Part::kWeights;
    rest = stream != nullptr ? rest.Within(of_weights ? stream->held() : stream->ring.kept())
                             : Range{};
    if (rest.size() == 0) return {};
    int64_t count = std::min(rest.size(), kMaxImageRecords);
    if (of_weights) {
      const Slice slice{stream->slot, {rest.start, rest.start + count}};
      const ViewIndex* index = FindPrioritySet(*lock, request.priority_set);
      if (index == nullptr) {
        rest = {};
        return {};
      }
      image.set_priority_set(request.priority_set);
      image.set_priority_alpha(index->definition().options.priority_alpha());
      columns.push_back(Tensor::Of<double>(index->Weights(slice), {count}));
    } else {
      count = std::min<int64_t>(count, 1 + kImageBytes / (lock->store.record_bytes() + 1));
      // These records may have far longer texts than most.
      while (count > 1 &&
             stream->ring.TextBytes({rest.start, rest.start + count}) > 16 * kImageBytes)
        count /= 2;
      const std::vector<size_t> fields = FieldsToSave(lock->store, request);
      image.mutable_fields()->Add(fields.begin(), fields.end());
      const Slice slice{stream->slot, {rest.start, rest.start + count}};
      reader = RecordReader::WithLinks(lock->store.schema(), fields, count);
      reader->Add(lock->store, {&slice, 1});
    }
    image.set_table(table.id());
    image.set_stream(request.serial);
    image.set_position(rest.start);
    image.set_count(count);
    rest.start += count;
  }
  if (reader) columns = *std::move(*reader).Finish();
  Rope data;
  for (const Tensor& column : columns) data.Append(column.bytes());
  return data;
}

size_t MeasureRecords(Table& table, uint64_t serial, std::span<const Range> ranges) {
  constexpr int64_t kRecordsPerStep = 1 << 16;
  Table::Lock lock(table);
  // Keys may be added between two steps.
  const std::shared_ptr<const TableSchema> held = lock->store.schema();
  const Schema& schema = held->stored;
  size_t bytes = 0;
  for (Range rest : ranges) {
    bytes += rest.size() * schema.record_bytes();
    for (; schema.has_text() && rest.size() > 0; lock.Spend(StepLock::kStepCost / 8)) {
      const Stream* stream = lock->store.streams().FindBySerial(serial);
      const Range piece{rest.start, std::min(rest.stop, rest.start + kRecordsPerStep)};
      if (stream != nullptr) bytes += stream->ring.TextBytes(piece);
      rest.start = piece.stop;
    }
  }
  return bytes;
}

absl::Status FillRecords(TableState& table, std::span<const size_t> fields, const Rope& data,
                         int64_t count, std::span<const SavedRows> rows) {
  RecordStore& store = table.store;
  std::vector<Overwrite::Target> targets;
  for (const auto& [serial, positions, first_row] : rows) {
    Stream* stream = store.streams().FindBySerial(serial);
    const Range kept = stream != nullptr ? positions.Within(stream->ring.kept()) : Range{};
    if (kept.size() == 0) continue;
    targets.push_back(
        {{stream, first_row + kept.start - positions.start, kept.size()}, kept.start});
  }
  if (targets.empty()) return absl::OkStatus();
  if (std::ranges::max(fields) >= store.schema()->stored.fields().size()) {
    return absl::DataLossError("saved records have a key that their table lacks");
  }
  RR_ASSIGN_OR_RETURN(const std::vector<Tensor> columns,
                      store.schema()->stored.Split(data, count, fields));
  const std::vector<ColumnSource> sources(columns.begin(), columns.end());
  const std::vector<ColumnSource> grouped = GroupByStream(targets, sources);
  StepLock no_lock;
  return Overwrite(store, fields, grouped.empty() ? sources : grouped, targets).Run(no_lock);
}

void FillWeights(TableState& table, ViewIndex& index, std::span<const double> weights, double alpha,
                 const SavedRows& rows) {
  const Stream* stream = table.store.streams().FindBySerial(rows.serial);
  const Range held = stream != nullptr ? rows.positions.Within(stream->held()) : Range{};
  if (held.size() == 0) return;
  const int64_t first = rows.first_row + held.start - rows.positions.start;
  index.RestoreWeights(stream->slot, held.start, weights.subspan(first, held.size()), alpha);
}

absl::Status FillFromImage(TableState& table, const disk::Image& image, const Bytes& data) {
  const SavedRows rows{image.stream(), {image.position(), image.position() + image.count()}, 0};
  if (!image.fields().empty()) {
    const std::vector<size_t> fields(image.fields().begin(), image.fields().end());
    return FillRecords(table, fields, data, image.count(), {&rows, 1});
  }
  RR_ASSIGN_OR_RETURN(Tensor weights, Tensor::Create(DType::kFloat64, {image.count()}, data));
  weights = weights.Contiguous();
  if (!std::ranges::all_of(weights.values<double>(), IsValidWeight)) {
    return absl::DataLossError("saved priorities make no sense");
  }
  const double alpha = image.has_priority_alpha()
                           ? image.priority_alpha()
                           : CreatedWith(table.definition()->saved.views(0)).priority_alpha();
  if (ViewIndex* index = FindPrioritySet(table, image.priority_set())) {
    FillWeights(table, *index, weights.values<double>(), alpha, rows);
  }
  return absl::OkStatus();
}

}  // namespace replayring
