#include "server/persistence/record_files.h"

#include <algorithm>
#include <utility>

#include "server/persistence/validate.h"

namespace replayring {
namespace {

// The bytes of a frame, and so about how long a table's lock is held.
constexpr int64_t kPieceBytes = int64_t{1} << 20;
constexpr int64_t kMaxPieceRecords = 8192;
// Unsynced bytes would hold up the log's syncs.
constexpr uint64_t kSyncBytes = uint64_t{16} << 20;

enum class Part : uint8_t { kRecords, kPatches, kWeights };

class ImageWriter {
 public:
  ImageWriter(Folder& folder, FileName name, const TablesById& tables, const Unsaved& unsaved)
      : folder_(folder), tables_(tables), unsaved_(unsaved), info_{name} {}

  absl::Status WriteAll(const StreamRanges& all, Part part) {
    for (const auto& [key, ranges] : all) {
      for (Range rest : ranges) {
        while (rest.size() > 0) RR_RETURN_IF_ERROR(WritePiece(key, part, rest));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<FileInfo> Finish() && {
    if (writer_) RR_RETURN_IF_ERROR(writer_->Sync());
    info_.size = writer_ ? writer_->size() : 0;
    return std::move(info_);
  }

 private:
  // Takes the piece off the front of `rest`.
  absl::Status WritePiece(StreamKey key, Part part, Range& rest) {
    disk::Image image;
    image.set_table(key.first);
    image.set_stream(key.second);
    const Rope data = tables_.at(key.first)->WithState(
        [&](TableState& state) { return Capture(state.store, part, rest, image); });
    if (image.count() == 0) return absl::OkStatus();
    if (!writer_) {
      RR_ASSIGN_OR_RETURN(writer_, FrameWriter::Open(folder_, info_.name.ToString()));
    }
    info_.Note(image);
    writer_->Add(image, data);
    return writer_->size() - writer_->synced() >= kSyncBytes ? writer_->Sync() : writer_->Write();
  }

  Rope Capture(Store& store, Part part, Range& rest, disk::Image& image) const {
    const Stream* stream = store.FindBySerial(image.stream());
    rest = stream != nullptr ? rest.Within(stream->held()) : Range{};
    if (rest.size() == 0) return {};
    const int64_t record_bytes = part == Part::kWeights ? 1 : store.bytes() / store.size();
    Range piece{rest.start, rest.start + std::min({rest.size(), kMaxPieceRecords,
                                                   1 + kPieceBytes / (record_bytes + 1)})};
    const Rope data = part == Part::kWeights ? CaptureWeights(store, *stream, piece)
                                             : CaptureFields(store, *stream, part, piece, image);
    image.set_position(piece.start);
    image.set_count(piece.size());
    rest.start = piece.stop;
    return data;
  }

  static Rope CaptureWeights(const Store& store, const Stream& stream, Range piece) {
    return Tensor::Of<double>(store.sampler().SaveWeights(stream.slot, piece), {piece.size()})
        .bytes();
  }

  Rope CaptureFields(Store& store, const Stream& stream, Part part, Range& piece,
                     disk::Image& image) const {
    std::vector<size_t> fields = store.schema()->stored.AllFields();
    if (part == Part::kPatches) {
      // With those of updates since the snapshot, or one of them could be saved by half.
      const std::set<size_t>& earlier = unsaved_.fields.at(image.table());
      std::erase_if(fields, [&](size_t f) {
        return !earlier.contains(f) && !store.changed_fields().contains(f);
      });
    }
    image.mutable_fields()->Add(fields.begin(), fields.end());
    while (true) {
      const Slice slice{stream.slot, piece};
      if (const auto columns = store.Gather(fields, {&slice, 1}, 0); columns.ok()) {
        Rope data;
        for (const Tensor& column : *columns) data.Append(column.bytes());
        return data;
      }
      // These records have far longer texts than most.
      RR_CHECK(piece.size() > 1);
      piece.stop -= piece.size() / 2;
    }
  }

  Folder& folder_;
  const TablesById& tables_;
  const Unsaved& unsaved_;
  FileInfo info_;
  std::optional<FrameWriter> writer_;
};

}  // namespace

absl::StatusOr<FileInfo> WriteImages(Folder& folder, FileName name, const TablesById& tables,
                                     const Unsaved& unsaved) {
  ImageWriter writer(folder, name, tables, unsaved);
  if (name.kind == FileKind::kRecords) {
    RR_RETURN_IF_ERROR(writer.WriteAll(unsaved.records, Part::kRecords));
  } else {
    RR_RETURN_IF_ERROR(writer.WriteAll(unsaved.patches, Part::kPatches));
    RR_RETURN_IF_ERROR(writer.WriteAll(unsaved.weights, Part::kWeights));
  }
  return std::move(writer).Finish();
}

absl::Status FillRecords(Store& store, std::span<const size_t> fields, const Rope& data,
                         int64_t count, std::span<const Rows> rows) {
  std::vector<Store::Target> targets;
  for (const auto& [serial, positions, first_row] : rows) {
    Stream* stream = store.FindBySerial(serial);
    const Range held = stream != nullptr ? positions.Within(stream->held()) : Range{};
    if (held.size() == 0) continue;
    targets.push_back(
        {{stream, first_row + held.start - positions.start, held.size()}, held.start});
  }
  if (targets.empty()) return absl::OkStatus();
  // As in Store::Stage, for the cache.
  std::ranges::sort(targets, {}, [](const Store::Target& target) {
    return std::pair(target.placement.stream->slot, target.placement.first_row);
  });
  if (std::ranges::max(fields) >= store.schema()->stored.fields().size())
    return absl::DataLossError("saved records have a key that their table lacks");
  RR_ASSIGN_OR_RETURN(const std::vector<Tensor> columns,
                      store.schema()->stored.Split(data, count, fields));
  return store.Overwrite(fields, std::vector<ColumnSource>(columns.begin(), columns.end()),
                         targets);
}

absl::Status ApplyImage(Store& store, const disk::Image& image, const Bytes& data) {
  const Rows rows{image.stream(), {image.position(), image.position() + image.count()}, 0};
  if (!image.fields().empty()) {
    const std::vector<size_t> fields(image.fields().begin(), image.fields().end());
    return FillRecords(store, fields, data, image.count(), {&rows, 1});
  }
  RR_ASSIGN_OR_RETURN(const Tensor weights, Tensor::Create(DType::kFloat64, {image.count()}, data));
  return FillWeights(store, weights.Contiguous().values<double>(), rows);
}

absl::Status FillWeights(Store& store, std::span<const double> weights, const Rows& rows) {
  const Stream* stream = store.FindBySerial(rows.stream);
  const Range held = stream != nullptr ? rows.positions.Within(stream->held()) : Range{};
  if (held.size() == 0) return absl::OkStatus();
  if (!store.sampler().prioritized() || !std::ranges::all_of(weights, IsPlausibleWeight))
    return absl::DataLossError("saved priorities do not fit their table");
  const int64_t first = rows.first_row + held.start - rows.positions.start;
  store.sampler().RestoreWeights(stream->slot, held.start, weights.subspan(first, held.size()));
  return absl::OkStatus();
}

}  // namespace replayring
