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
    const auto* fields = part == Part::kUpdatedFields ? &unsaved_.fields.at(key.first) : nullptr;
    const Rope data = CaptureImage(*tables_.at(key.first), {part, key.second, fields}, rest, image);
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
