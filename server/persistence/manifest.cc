#include "server/persistence/manifest.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "server/persistence/frames.h"
#include "server/persistence/validate.h"

namespace replayring {
namespace {

constexpr char kFirstLine[] = "replayring data format ";
constexpr char kUnfinished[] = "checkpoint.new";

}  // namespace

absl::Status Missing(const Folder& folder, const std::string& name) {
  return absl::DataLossError(Quote(folder.PathOf(name)) + " is missing");
}

absl::Status Damaged(const Folder& folder, const std::string& name, uint64_t offset,
                     absl::string_view what) {
  return absl::DataLossError(
      absl::StrCat(Quote(folder.PathOf(name)), " is damaged at offset ", offset, ": ", what));
}

absl::Status WriteManifest(Folder& folder, const char* name, const disk::Checkpoint& checkpoint) {
  RR_RETURN_IF_ERROR(WriteDraft(folder, checkpoint));
  return PublishDraft(folder, name);
}

absl::Status WriteDraft(Folder& folder, const disk::Checkpoint& checkpoint) {
  if (checkpoint.ByteSizeLong() > INT32_MAX) {
    return absl::ResourceExhaustedError("the tables' indexes take more than 2 GiB, the limit");
  }
  RR_ASSIGN_OR_RETURN(FrameWriter writer, FrameWriter::Open(folder, kUnfinished));
  writer.AddPlain(absl::StrCat(kFirstLine, kFormatVersion, "\n"));
  writer.Add(checkpoint, {});
  return writer.Sync();
}

absl::Status PublishDraft(Folder& folder, const char* name) {
  RR_RETURN_IF_ERROR(folder.Rename(kUnfinished, name));
  return folder.Sync();
}

absl::StatusOr<disk::Checkpoint> ReadManifest(Folder& folder, const char* name, uint64_t size) {
  RR_ASSIGN_OR_RETURN(FrameReader reader, FrameReader::Open(folder, name, size));
  RR_ASSIGN_OR_RETURN(const Bytes start, reader.Read(0, std::min<uint64_t>(size, 64)));
  const size_t line_size = start.view().find('\n');
  absl::string_view line = start.view().substr(0, line_size);
  int version = 0;
  if (!absl::ConsumePrefix(&line, kFirstLine) || !absl::SimpleAtoi(line, &version) || version < 1) {
    return Damaged(folder, name, 0, "its first line does not name a format");
  }
  if (version > kFormatVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat(Quote(folder.PathOf(name)), " has data format ", version,
                     ", which needs a newer replayring: this one reads up to ", kFormatVersion));
  }
  RR_ASSIGN_OR_RETURN(const std::optional<Frame> frame, reader.At(line_size + 1));
  disk::Checkpoint checkpoint;
  if (!frame || frame->end != size ||
      !checkpoint.ParseFromArray(frame->header.data, static_cast<int>(frame->header.size))) {
    return Damaged(folder, name, line_size + 1, "its checksum or its size is wrong");
  }
  if (!IsValid(checkpoint)) return Damaged(folder, name, line_size + 1, "it contradicts itself");
  return checkpoint;
}

}  // namespace replayring
