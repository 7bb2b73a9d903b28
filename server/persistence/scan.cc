#include "server/persistence/scan.h"

#include <algorithm>
#include <set>
#include <utility>

#include "server/persistence/manifest.h"
#include "server/persistence/validate.h"

namespace replayring {
namespace {

class Scanner {
 public:
  Scanner(Folder& folder, Findings& findings) : folder_(folder), findings_(findings) {}

  absl::StatusOr<ScanResult> Run() && {
    RR_ASSIGN_OR_RETURN(sizes_, folder_.List());
    uint64_t last_segment = 0;
    for (const auto& [name, size] : sizes_) {
      const std::optional<FileName> ours = FileName::Parse(name);
      if (!ours) continue;
      uint64_t& highest =
          ours->kind == FileKind::kLog ? last_segment : result_.holdings.next_number;
      highest = std::max(highest, ours->number);
      if (ours->kind == FileKind::kLog) segments_.insert(ours->number);
      has_data_ = has_data_ || size > 0;
    }
    RR_RETURN_IF_ERROR(ReadCheckpoint());
    if (result_.is_new) return std::move(result_);
    const disk::Checkpoint& checkpoint = result_.checkpoint;
    result_.holdings.next_number = std::max(result_.holdings.next_number, checkpoint.number()) + 1;
    result_.holdings.last_complete = checkpoint.last_complete();
    result_.holdings.first_unsaved_event = checkpoint.first_unsaved_event();
    result_.log.last_event = checkpoint.next_event() - 1;
    const bool ends_empty = SizeOf({FileKind::kLog, last_segment}) == 0;
    last_segment = std::max(last_segment, checkpoint.next_segment() + (ends_empty ? 1 : 0)) -
                   (ends_empty ? 1 : 0);
    for (const disk::Checkpoint::File& file : checkpoint.files()) result_.bytes += file.size();
    for (const uint64_t n : segments_)
      result_.bytes += n >= checkpoint.next_segment() ? SizeOf({FileKind::kLog, n}) : 0;

    RR_RETURN_IF_ERROR(findings_.OnCheckpoint(checkpoint));
    RR_RETURN_IF_ERROR(ReadNamedFiles(/*of_log=*/true));
    RR_RETURN_IF_ERROR(ReadTail(last_segment));
    if (!ends_empty)
      RR_RETURN_IF_ERROR(
          Report(Missing(folder_, FileName{FileKind::kLog, last_segment + 1}.ToString())));
    RR_RETURN_IF_ERROR(ReadNamedFiles(/*of_log=*/false));
    return std::move(result_);
  }

 private:
  enum class Place : uint8_t { kNamed, kTail, kEndOfTail };

  uint64_t SizeOf(FileName name) const {
    const auto found = sizes_.find(name.ToString());
    return found == sizes_.end() ? 0 : found->second;
  }

  absl::StatusOr<disk::Checkpoint> ReadCopy(const char* name) {
    if (!sizes_.contains(name)) return Missing(folder_, name);
    return ReadManifest(folder_, name, sizes_[name]);
  }

  absl::Status ReadCheckpoint() {
    result_.is_new = !has_data_ && !sizes_.contains(kManifest) && !sizes_.contains(kSpareManifest);
    if (result_.is_new) return absl::OkStatus();
    absl::StatusOr<disk::Checkpoint> checkpoint = ReadCopy(kManifest);
    if (!checkpoint.ok()) {
      // A format that seems newer may be a damaged digit, which the spare tells.
      RR_RETURN_IF_ERROR(findings_.OnDamage(checkpoint.status()));
      checkpoint = ReadCopy(kSpareManifest);
    }
    RR_ASSIGN_OR_RETURN(result_.checkpoint, std::move(checkpoint));
    const auto on_damage = [&](const absl::Status& damage) { return findings_.OnDamage(damage); };
    RR_ASSIGN_OR_RETURN(result_.holdings.stream_lists,
                        ReadStreamLists(folder_, sizes_, result_.checkpoint, on_damage));
    return absl::OkStatus();
  }

  absl::Status ReadNamedFiles(bool of_log) {
    for (const disk::Checkpoint::File& entry : result_.checkpoint.files()) {
      const std::optional<FileName> name = FileName::Parse(entry.name());
      if (!name) return Damaged(folder_, kManifest, 0, "it names " + Quote(entry.name()));
      if (name->kind == FileKind::kStreams || (name->kind == FileKind::kLog) != of_log) continue;
      if (sizes_.contains(entry.name()) && SizeOf(*name) != entry.size()) {
        RR_RETURN_IF_ERROR(findings_.OnDamage(
            Damaged(folder_, entry.name(), std::min(SizeOf(*name), entry.size()),
                    absl::StrCat("it has ", SizeOf(*name), " bytes instead of ", entry.size()))));
      }
      RR_ASSIGN_OR_RETURN(FileInfo file, ReadFile(*name, Place::kNamed));
      if (name->kind != FileKind::kParameters) result_.holdings.files.push_back(std::move(file));
    }
    return absl::OkStatus();
  }

  absl::Status ReadTail(uint64_t last_segment) {
    for (uint64_t n = result_.checkpoint.next_segment(); n < last_segment;) {
      RR_ASSIGN_OR_RETURN(FileInfo file, ReadFile({FileKind::kLog, n}, Place::kTail));
      result_.holdings.files.push_back(std::move(file));
      // A stray file with a high number must not cost a step for each number below it.
      n = segments_.contains(n) ? n + 1 : *segments_.upper_bound(n);
    }
    FileInfo& last = result_.log.segment;
    RR_ASSIGN_OR_RETURN(last, ReadFile({FileKind::kLog, last_segment}, Place::kEndOfTail));
    if (result_.log.last_event >= result_.checkpoint.last_event()) return absl::OkStatus();
    return findings_.OnDamage(
        Damaged(folder_, last.name.ToString(), last.size, "the log ends too early"));
  }

  // A crash can leave whole frames after a torn one, but none that says that it had been synced.
  static absl::StatusOr<bool> WasSynced(FrameReader& reader, uint64_t offset) {
    for (uint64_t next = offset + 1;;) {
      RR_ASSIGN_OR_RETURN(const std::optional<Frame> frame, reader.From(next));
      if (!frame || frame->synced > offset) return frame.has_value();
      next = frame->end;
    }
  }

  absl::StatusOr<FileInfo> ReadFile(FileName name, Place place) {
    FileInfo file{name};
    const std::string text = name.ToString();
    if (!sizes_.contains(text)) {
      RR_RETURN_IF_ERROR(Report(Missing(folder_, text)));
      return file;
    }
    const uint64_t size = sizes_[text];
    RR_ASSIGN_OR_RETURN(FrameReader reader, FrameReader::Open(folder_, text, size));
    while (file.size < size) {
      absl::StatusOr<std::optional<Frame>> read = reader.At(file.size);
      if (!read.ok()) {
        RR_RETURN_IF_ERROR(Report(Damaged(folder_, text, file.size, read.status().message())));
        break;
      }
      std::optional<Frame>& frame = *read;
      if (!frame && place == Place::kEndOfTail) {
        RR_ASSIGN_OR_RETURN(const bool was_synced, WasSynced(reader, file.size));
        result_.torn_bytes = was_synced ? 0 : size - file.size;
        if (!was_synced) break;
      }
      if (!frame) {
        RR_RETURN_IF_ERROR(Report(Damaged(folder_, text, file.size, "a checksum is wrong")));
        RR_ASSIGN_OR_RETURN(frame, reader.From(file.size + 1));
        if (!frame) break;
      }
      RR_RETURN_IF_ERROR(Deliver(*frame, place, file));
      file.size = frame->end;
      RR_RETURN_IF_ERROR(findings_.OnProgress(done_ + file.size, result_.bytes));
    }
    done_ += size;
    return file;
  }

  absl::Status Report(const absl::Status& damage) {
    just_reported_ = true;
    return findings_.OnDamage(damage);
  }

  absl::Status Deliver(const Frame& frame, Place place, FileInfo& file) {
    const auto parse = [&](auto& header) {
      return header.ParseFromArray(frame.header.data, static_cast<int>(frame.header.size)) &&
             IsValid(header);
    };
    const auto refuse = [&] {
      return Report(
          Damaged(folder_, file.name.ToString(), frame.offset, "a header makes no sense"));
    };
    if (file.name.kind == FileKind::kParameters) {
      disk::Parameters header;
      if (!parse(header)) return refuse();
      result_.holdings.parameters[header.name()] = {{file.name, frame.end}, header.version()};
      return findings_.OnParameters(header, frame.data);
    }
    if (file.name.kind != FileKind::kLog) {
      disk::Image image;
      if (!parse(image)) return refuse();
      file.Note(image);
      return findings_.OnImage(file.name.kind, image, frame.data);
    }
    disk::Event event;
    if (!parse(event)) return refuse();
    if (event.number() == 0) return absl::OkStatus();
    if (place != Place::kNamed) {
      const uint64_t expected = std::exchange(result_.log.last_event, event.number()) + 1;
      if (!std::exchange(just_reported_, false) && event.number() != expected) {
        RR_RETURN_IF_ERROR(findings_.OnDamage(Damaged(folder_, file.name.ToString(), frame.offset,
                                                      "events before this one are missing")));
      }
    }
    file.Note(event);
    return findings_.OnEvent(event, frame.data);
  }

  Folder& folder_;
  Findings& findings_;
  std::map<std::string, uint64_t> sizes_;
  std::set<uint64_t> segments_;
  bool has_data_ = false;
  // Damage that was just reported explains a hole in the events' numbers.
  bool just_reported_ = false;
  uint64_t done_ = 0;
  ScanResult result_;
};

}  // namespace

absl::StatusOr<ScanResult> ScanFolder(Folder& folder, Findings& findings) {
  return Scanner(folder, findings).Run();
}

}  // namespace replayring
