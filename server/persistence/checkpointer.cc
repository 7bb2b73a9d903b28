#include "server/persistence/checkpointer.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "server/persistence/manifest.h"
#include "server/persistence/snapshot.h"
#include "server/persistence/validate.h"
#include "server/table/saved_records.h"

namespace replayring {
namespace {

// As multiples of the live data. Together they stay under 3.
constexpr double kRecordsAllowance = 1.5;
constexpr double kPatchesAllowance = 1.25;
// Moving the records of a fuller file would gain too little.
constexpr double kMaxLiveShare = 0.8;

// A file takes whole blocks of the disk.
double CostOf(const FileInfo& file) { return static_cast<double>(file.size) + 4096; }

bool IsPatches(const FileInfo& file) { return file.name.kind == FileKind::kPatches; }

auto ReadingOrder(const FileInfo& file) {
  return std::tuple(file.name.kind != FileKind::kLog, file.name.number, file.name.kind);
}

}  // namespace

Checkpointer::Checkpointer(Log& log, Catalog& catalog, ParameterStore& parameters,
                           Holdings holdings, uint64_t slack)
    : folder_(log.folder()),
      log_(log),
      catalog_(catalog),
      parameters_(parameters),
      slack_(static_cast<double>(slack)),
      holdings_(std::move(holdings)) {}

disk::Checkpoint Checkpointer::Snapshot() {
  disk::Checkpoint checkpoint;
  checkpoint.set_shard_index(catalog_.shard_index());
  checkpoint.set_draining(catalog_.draining());
  live_.clear();
  for (const std::shared_ptr<Table>& table : catalog_.List()) {
    tables_[table->id()] = table;
    const auto& snapshot = *checkpoint.add_tables() = TakeSnapshot(*table, log_, unsaved_);
    for (const disk::Checkpoint::Stream& stream : snapshot.streams()) {
      const StreamKey key{table->id(), stream.serial()};
      live_[key] = {stream.oldest() - stream.kept_before_oldest(), stream.end()};
      if (!saves_everything_) continue;
      unsaved_.records[key] = {live_[key]};
      unsaved_.weights[key] = {live_[key]};
    }
  }
  return checkpoint;
}

void Checkpointer::Clip(Unsaved& unsaved) const {
  for (StreamRanges* all : {&unsaved.records, &unsaved.patches, &unsaved.weights}) {
    for (auto& [key, ranges] : *all) {
      Normalize(ranges, live_.contains(key) ? live_.at(key) : Range{});
    }
    absl::erase_if(*all, [](const auto& entry) { return entry.second.empty(); });
  }
  std::erase_if(unsaved.fields, [&](const auto& entry) { return !tables_.contains(entry.first); });
}

// The ranges must have been clipped.
double Checkpointer::BytesOf(const StreamRanges& ranges, bool of_weights) const {
  constexpr double kFrameBytes = 64;
  double bytes = 0;
  for (const auto& [key, parts] : ranges) {
    bytes += kFrameBytes * static_cast<double>(parts.size());
    if (of_weights) {
      const size_t each =
          sizeof(double) * tables_.at(key.first)->definition()->PrioritySets().size();
      for (const Range& part : parts) bytes += static_cast<double>(each * part.size());
    } else {
      bytes += static_cast<double>(MeasureRecords(*tables_.at(key.first), key.second, parts));
    }
  }
  return bytes;
}

// At most: a patch has only some of the fields.
double Checkpointer::PatchBytes(const Unsaved& unsaved) const {
  return BytesOf(unsaved.patches) + BytesOf(unsaved.weights, true);
}

// They stay on the disk until a checkpoint without them is in place.
void Checkpointer::RemoveDeadFiles() {
  for (FileInfo& file : holdings_.files) Clip(file.contents);
  std::erase_if(holdings_.files, [](const FileInfo& file) {
    const Unsaved& live = file.contents;
    return live.records.empty() && live.patches.empty() && live.weights.empty();
  });
}

// Streams that write slowly, or have stopped, keep a few records alive in old files.
void Checkpointer::PlanMoves(Plan& plan) const {
  std::vector<std::pair<double, const FileInfo*>> by_live_share;
  double total = 0;
  double live = 0;
  for (const FileInfo& file : holdings_.files) {
    if (IsPatches(file)) continue;
    const double bytes = BytesOf(file.contents.records);
    by_live_share.emplace_back(bytes / CostOf(file), &file);
    total += CostOf(file);
    live += bytes;
  }
  std::ranges::sort(by_live_share);
  for (const auto& [share, file] : by_live_share) {
    if (total <= kRecordsAllowance * live + slack_ || share > kMaxLiveShare) break;
    if (CostOf(*file) * share > plan.room) continue;
    plan.room -= CostOf(*file) * share;
    total -= CostOf(*file) * (1 - share);
    plan.going.insert(file->name.ToString());
    plan.work.Merge(file->contents);
  }
}

// Later patches hide earlier ones, so once they are too many they are all written as one.
void Checkpointer::PlanPatches(Plan& plan) const {
  Unsaved all = unsaved_;
  double total = PatchBytes(unsaved_);
  for (const FileInfo& file : holdings_.files) {
    if (!IsPatches(file)) continue;
    total += CostOf(file);
    all.Merge(file.contents);
  }
  Clip(all);
  const double needed = PatchBytes(all);
  if (total <= kPatchesAllowance * needed + slack_ || needed > plan.room) return;
  plan.work.Merge(all);
  for (const FileInfo& file : holdings_.files) {
    if (IsPatches(file)) plan.going.insert(file.name.ToString());
  }
}

absl::Status Checkpointer::WriteParameters(Holdings& holdings) {
  for (const auto& [name, set] : parameters_.List()) {
    Holdings::SavedParameters& saved = holdings.parameters[name];
    if (saved.version == set->version) continue;
    saved = {{{FileKind::kParameters, holdings_.next_number++}}, set->version};
    disk::Parameters header;
    header.set_name(name);
    header.set_version(set->version);
    *header.mutable_layout() = set->layout;
    RR_ASSIGN_OR_RETURN(FrameWriter writer, FrameWriter::Open(folder_, saved.file.name.ToString()));
    writer.Add(header, set->data);
    RR_RETURN_IF_ERROR(writer.Sync());
    saved.file.size = writer.size();
  }
  return absl::OkStatus();
}

absl::StatusOr<Holdings> Checkpointer::WriteFiles(disk::Checkpoint& checkpoint) {
  const uint64_t number = checkpoint.number();
  RR_ASSIGN_OR_RETURN(const Folder::Space space, folder_.MeasureSpace());
  // The rest is for the log and the checkpoint itself. What does not fit waits for the next one.
  Plan plan{.work = unsaved_, .room = static_cast<double>(space.free) * 3 / 4};
  PlanMoves(plan);
  PlanPatches(plan);
  Clip(plan.work);
  Holdings next{.parameters = holdings_.parameters,
                .last_complete = number,
                .first_unsaved_event = checkpoint.next_event()};
  for (const FileInfo& file : holdings_.files) {
    if (!plan.going.contains(file.name.ToString())) next.files.push_back(file);
  }
  for (const FileKind kind : {FileKind::kPatches, FileKind::kRecords}) {
    RR_ASSIGN_OR_RETURN(FileInfo file, WriteImages(folder_, {kind, number}, tables_, plan.work));
    if (file.size > 0) next.files.push_back(std::move(file));
  }
  RR_RETURN_IF_ERROR(WriteParameters(next));
  RR_ASSIGN_OR_RETURN(
      next.stream_lists,
      WriteStreamLists(folder_, checkpoint, holdings_.stream_lists, holdings_.next_number));
  next.next_number = holdings_.next_number;
  return next;
}

absl::Status Checkpointer::WriteDraftOf(disk::Checkpoint& checkpoint, const Holdings& holdings) {
  std::vector<const FileInfo*> files;
  files.reserve(holdings.files.size() + holdings.parameters.size());
  for (const FileInfo& file : holdings.files) files.push_back(&file);
  for (const auto& [name, saved] : holdings.parameters) files.push_back(&saved.file);
  for (const auto& [table, list] : holdings.stream_lists) {
    for (const FileInfo& copy : list.copies) files.push_back(&copy);
  }
  std::ranges::sort(files, {}, [](const FileInfo* file) { return ReadingOrder(*file); });
  for (const FileInfo* file : files) {
    disk::Checkpoint::File& entry = *checkpoint.add_files();
    entry.set_name(file->name.ToString());
    entry.set_size(file->size);
  }
  checkpoint.set_last_complete(holdings.last_complete);
  checkpoint.set_first_unsaved_event(holdings.first_unsaved_event);
  // The writes that evicted what the files lack must be durable before those files count.
  checkpoint.set_last_event(log_.last());
  RR_RETURN_IF_ERROR(log_.Flush());
  RR_RETURN_IF_ERROR(folder_.Sync());
  return WriteDraft(folder_, checkpoint);
}

void Checkpointer::RemoveFilesSince(uint64_t number) {
  for (; number < holdings_.next_number; ++number) {
    for (const FileKind kind :
         {FileKind::kPatches, FileKind::kRecords, FileKind::kParameters, FileKind::kStreams}) {
      folder_.Remove(FileName{kind, number}.ToString()).IgnoreError();
    }
  }
}

void Checkpointer::SaveEverything() {
  holdings_ = {.next_number = holdings_.next_number};
  saves_everything_ = true;
}

absl::Status Checkpointer::Run(bool at_shutdown) {
  if (absl::IsDataLoss(folder_.Check())) {
    RR_RETURN_IF_ERROR(WithContext(log_.StartOver(), "the data folder has lost files"));
    SaveEverything();
  }
  const uint64_t number = holdings_.next_number++;
  RR_ASSIGN_OR_RETURN(Log::Turn turn, log_.Roll());
  std::ranges::move(turn.finished, std::back_inserter(holdings_.files));
  disk::Checkpoint checkpoint = Snapshot();
  checkpoint.set_number(number);
  checkpoint.set_next_segment(turn.next_segment);
  checkpoint.set_next_event(turn.next_event);
  Clip(unsaved_);
  RemoveDeadFiles();

  // The last checkpoint and the log stay, where this one would replace them and then not open.
  const bool is_valid = IsValid(checkpoint);
  absl::StatusOr<Holdings> next =
      is_valid ? WriteFiles(checkpoint)
               : absl::InternalError("the daemon's state contradicts itself");
  tables_.clear();
  if (!next.ok()) {
    RemoveFilesSince(number);
    // The checkpoint then has all of its lists in it.
    holdings_.stream_lists.clear();
  }
  if (!next.ok() && (saves_everything_ || !is_valid)) return next.status();
  checkpoint.set_at_shutdown(at_shutdown && next.ok());
  if (absl::Status drafted = WriteDraftOf(checkpoint, next.ok() ? *next : holdings_);
      !drafted.ok()) {
    RemoveFilesSince(number);
    return drafted;
  }
  // If this fails, either checkpoint may be the one on the disk, so the files of both stay.
  RR_RETURN_IF_ERROR(PublishDraft(folder_, kManifest));
  if (next.ok()) {
    holdings_ = *next;
    unsaved_ = {};
  }
  if (std::exchange(saves_everything_, false)) log_.Anchor();
  // Neither is needed to recover, and the next checkpoint tries again.
  RemoveUnnamedFiles(folder_, checkpoint).IgnoreError();
  WriteManifest(folder_, kSpareManifest, checkpoint).IgnoreError();
  return next.ok() ? folder_.Check() : next.status();
}

absl::Status RemoveUnnamedFiles(Folder& folder, const disk::Checkpoint& checkpoint) {
  RR_ASSIGN_OR_RETURN(auto unnamed, folder.List());
  for (const disk::Checkpoint::File& file : checkpoint.files()) unnamed.erase(file.name());
  for (const auto& [name, size] : unnamed) {
    const std::optional<FileName> ours = FileName::Parse(name);
    if (ours && (ours->kind != FileKind::kLog || ours->number < checkpoint.next_segment())) {
      RR_RETURN_IF_ERROR(folder.Remove(name));
    }
  }
  return absl::OkStatus();
}

}  // namespace replayring
