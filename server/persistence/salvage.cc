#include "server/persistence/salvage.h"

#include <algorithm>
#include <set>
#include <utility>

#include "server/persistence/manifest.h"
#include "server/records/frame_sharing.h"
#include "server/records/record_reader.h"

namespace replayring {
namespace {

class Verifier final : public Findings {
 public:
  explicit Verifier(const Progress& progress) : progress_(progress) {}

  absl::Status OnProgress(uint64_t done, uint64_t total) override { return progress_(done, total); }
  absl::Status OnDamage(const absl::Status& damage) override {
    inspection.damage.emplace_back(damage.message());
    return absl::OkStatus();
  }

  Inspection inspection;

 private:
  const Progress& progress_;
};

class Salvager final : public Recovery {
 public:
  Salvager(Environment& environment, const Progress& progress)
      : Recovery(environment, progress), shard_index_(environment.shard_index) {}

  absl::Status OnCheckpoint(const disk::Checkpoint& checkpoint) override {
    shard_index_ = checkpoint.shard_index();
    return Recovery::OnCheckpoint(checkpoint);
  }

  absl::Status OnDamage(const absl::Status& damage) override {
    inspection.damage.emplace_back(damage.message());
    after_damage_ = true;
    return absl::OkStatus();
  }

  absl::Status OnEvent(const disk::Event& event, const Bytes& data) override {
    // The lost events may have been records of any stream, or a change of its writer.
    if (event.number() >= first_new_event() && std::exchange(after_damage_, false)) {
      EndAllStreams();
      has_lost_events_ = true;
    }
    // Later records then have other positions than those that it names.
    if (has_lost_events_ && event.has_settle()) return absl::OkStatus();
    if (event.has_create()) created_.insert(event.number());
    if (event.has_write() && event.table() >= first_new_event() &&
        created_.insert(event.table()).second) {
      inspection.damage.emplace_back(
          "a whole table is left out: the event that created it is lost");
    }
    const absl::Status status = ApplyWithKnownKeys(event, data);
    return status.ok() || ReasonOf(status) == Reason::kNoRoom ? status : OnDamage(status);
  }

  void EndAllStreams() {
    disk::Event event;
    event.set_end_streams(true);
    for (const auto& [id, table] : tables()) RR_CHECK(table->Apply(event).ok());
  }

  Inspection inspection;

 private:
  // If the event that added a key is lost, later writes are still good for the other keys.
  absl::Status ApplyWithKnownKeys(disk::Event event, Bytes data) {
    const auto found = tables().find(event.table());
    const auto schema = found != tables().end() ? found->second->store.schema() : nullptr;
    if (schema != nullptr && event.write().defaults() > schema->defaults.size()) {
      size_t known = 0;
      for (const Field& field : schema->stored.fields()) {
        RR_ASSIGN_OR_RETURN(const size_t size,
                            MeasureElements(field.dtype, event.write().rows() * field.elements(),
                                            Rope(data).Slice(known, data.size - known)));
        known += size;
      }
      data.size = known;
      event.mutable_write()->set_defaults(schema->defaults.size());
    }
    return Recovery::OnEvent(event, data);
  }

  // Of the records that have their values, those that are held and lack no frame, cut at gaps.
  static std::vector<Range> Intact(const TableSchema& schema, const Stream& stream,
                                   const std::vector<Range>& filled) {
    std::vector<Range> intact;
    for (const Range& range : filled) {
      for (int64_t start = std::max(range.start, stream.last_passed_gap); start < range.stop;) {
        const int64_t stop = stream.PieceFrom(start, range.stop - start).stop;
        const Range whole =
            stream.held().Within({FirstSelfContained(schema, stream.ring, start), stop});
        if (whole.size() > 0) intact.push_back(whole);
        start = stop;
      }
    }
    return intact;
  }

  // A write that follows lost events may link to frames that went with them.
  absl::Status OnFilled(TableState& table) override {
    for (Stream* stream : table.store.streams().All()) {
      if (stream->ring.size() == 0) continue;
      int64_t intact = 0;
      for (const Range& range : Intact(*table.store.schema(), *stream, {stream->ring.kept()}))
        intact += range.size();
      if (intact < stream->ring.size())
        RR_RETURN_IF_ERROR(OnHoles(table, *stream, {stream->ring.kept()}));
    }
    return absl::OkStatus();
  }

  // Copies the intact records into a new stream of the same name, with a gap at each hole.
  absl::Status OnHoles(TableState& table, Stream& stream,
                       const std::vector<Range>& filled) override {
    constexpr size_t kPieceBytes = size_t{16} << 20;
    RecordStore& store = table.store;
    const size_t record_bytes =
        std::max(store.record_bytes(), store.schema()->declared.record_bytes());
    const auto step = static_cast<int64_t>(1 + kPieceBytes / (record_bytes + 1));
    std::vector<std::pair<Chunk, bool>> pieces;
    for (const Range& range : Intact(*store.schema(), stream, filled)) {
      for (int64_t start = range.start; start < range.stop; start += step) {
        RR_ASSIGN_OR_RETURN(Chunk chunk,
                            Copy(table, {stream.slot, range.Within({start, start + step})}));
        pieces.emplace_back(std::move(chunk), start == range.start);
      }
    }
    const std::string name = stream.name;
    store.Remove(stream);
    store.TakeDiscarded();
    Stream& copy = store.Add(name, store.streams().next_serial());
    for (auto& [source, after_gap] : pieces) {
      // Its old blocks go as soon as it has been copied.
      const Chunk chunk = std::move(source);
      const Placement placement{&copy, 0, chunk.runs[0].count};
      if (after_gap) store.LeaveGap(copy);
      DeferredCopies copies;
      RR_RETURN_IF_ERROR(store.Stage(chunk, {&placement, 1}, copies));
      copies.Run();
      store.Commit(chunk, {&placement, 1});
    }
    return absl::OkStatus();
  }

  // The chunk links to no frame outside itself.
  static absl::StatusOr<Chunk> Copy(TableState& table, const Slice& slice) {
    const auto& schema = table.store.schema();
    RecordReader reader(schema, schema->stored.AllFields(), 1, slice.records.size());
    reader.Add(table.store, {&slice, 1});
    RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns, std::move(reader).Finish());
    Chunk chunk(std::move(columns), {{0, slice.records.size()}}, 0);
    chunk.imported = true;
    Stream empty{};
    const Placement placement{&empty, 0, chunk.rows()};
    RR_RETURN_IF_ERROR(FrameSharing(schema, {&placement, 1}).ApplyTo(chunk).status());
    chunk.ForgetWhole();
    return chunk;
  }

  uint32_t& shard_index_;
  std::set<uint64_t> created_;
  bool after_damage_ = false;
  bool has_lost_events_ = false;
};

absl::Status NotAFolderOfOurs(const Folder& folder) {
  return absl::NotFoundError(Quote(folder.PathOf("")) + " has no replayring data");
}

}  // namespace

absl::StatusOr<Inspection> Verify(Folder& folder, const Progress& progress) {
  Verifier verifier(progress);
  RR_ASSIGN_OR_RETURN(const ScanResult result, ScanFolder(folder, verifier));
  if (result.is_new) return NotAFolderOfOurs(folder);
  RR_ASSIGN_OR_RETURN(const auto sizes, folder.List());
  if (sizes.contains(kSpareManifest)) {
    const absl::Status spare =
        ReadManifest(folder, kSpareManifest, sizes.at(kSpareManifest)).status();
    if (!spare.ok()) RR_RETURN_IF_ERROR(verifier.OnDamage(spare));
  }
  verifier.inspection.bytes = result.bytes;
  verifier.inspection.torn_bytes = result.torn_bytes;
  return std::move(verifier.inspection);
}

absl::StatusOr<Inspection> Salvage(Folder& damaged, Folder& target, Environment environment,
                                   const Progress& progress) {
  RR_ASSIGN_OR_RETURN(const auto present, target.List());
  if (!present.empty())
    return absl::FailedPreconditionError(Quote(target.PathOf("")) + " is not empty");
  Catalog catalog(environment);
  ParameterStore parameters(environment);
  Salvager salvager(environment, progress);
  RR_ASSIGN_OR_RETURN(const ScanResult result, salvager.Run(damaged, catalog, parameters));
  if (result.is_new) return NotAFolderOfOurs(damaged);

  for (const std::shared_ptr<Table>& table : catalog.List()) {
    // A writer that is still alive must not carry on as if nothing had been lost at the end.
    if (!salvager.inspection.damage.empty()) RR_RETURN_IF_ERROR(table->EndStreams().status());
    salvager.inspection.tables.push_back(table->Stats());
  }
  Log log(target, environment);
  RR_RETURN_IF_ERROR(log.Resume(
      {{{FileKind::kLog, 1}}, std::max(result.log.last_event, result.checkpoint.last_event())}));
  Checkpointer checkpointer(log, catalog, parameters, {});
  checkpointer.SaveEverything();
  RR_RETURN_IF_ERROR(checkpointer.Run());
  salvager.inspection.bytes = result.bytes;
  salvager.inspection.torn_bytes = result.torn_bytes;
  return std::move(salvager.inspection);
}

}  // namespace replayring
