#include "server/persistence/record_files.h"

#include <optional>
#include <utility>

#include "server/table/saved_records.h"

namespace replayring {
namespace {

// Unsynced bytes would hold up the log's syncs.
constexpr uint64_t kSyncBytes = uint64_t{16} << 20;

using Part = ImageRequest::Part;

class ImageWriter {
 public:
  ImageWriter(Folder& folder, FileName name, const TablesById& tables, const Unsaved& unsaved)
      : folder_(folder), tables_(tables), unsaved_(unsaved), info_{name} {}

  absl::Status WriteAll(const StreamRanges& all, Part part) {
    for (const auto& [key, ranges] : all) {
      const auto* fields = part == Part::kUpdatedFields ? &unsaved_.fields.at(key.first) : nullptr;
      // All views' priorities are saved where any have changed.
      const std::vector<uint64_t> sets = part == Part::kWeights
                                             ? tables_.at(key.first)->definition()->PrioritySets()
                                             : std::vector<uint64_t>{0};
      for (const uint64_t set : sets) {
        for (Range rest : ranges) {
          while (rest.size() > 0)
            RR_RETURN_IF_ERROR(
                WritePiece(*tables_.at(key.first), {part, key.second, fields, set}, rest));
        }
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
  absl::Status WritePiece(Table& table, const ImageRequest& request, Range& rest) {
    disk::Image image;
    const Rope data = CaptureImage(table, request, rest, image);
    if (image.count() == 0) return absl::OkStatus();
    if (!writer_) {
      RR_ASSIGN_OR_RETURN(writer_, FrameWriter::Open(folder_, info_.name.ToString()));
    }
    info_.Note(image);
    writer_->Add(image, data);
    return writer_->size() - writer_->synced() >= kSyncBytes ? writer_->Sync() : writer_->Write();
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
    RR_RETURN_IF_ERROR(writer.WriteAll(unsaved.records, Part::kAllFields));
  } else {
    RR_RETURN_IF_ERROR(writer.WriteAll(unsaved.patches, Part::kUpdatedFields));
    RR_RETURN_IF_ERROR(writer.WriteAll(unsaved.weights, Part::kWeights));
  }
  return std::move(writer).Finish();
}

}  // namespace replayring
