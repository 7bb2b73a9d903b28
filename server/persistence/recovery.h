#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "server/persistence/scan.h"

namespace replayring {

// Given the bytes that have been read, and all that there are. An error stops the recovery.
using Progress = std::function<absl::Status(uint64_t done, uint64_t total)>;

// Rebuilds tables and parameters from a scan. Records go straight into the blocks that will hold
// them, so it needs no more memory than they do.
class Recovery : public Findings {
 public:
  Recovery(const Environment& environment, Progress progress)
      : environment_(environment), progress_(std::move(progress)) {}

  // Reads the folder, and on success hands over what it has.
  absl::StatusOr<ScanResult> Run(Folder& folder, Catalog& catalog, ParameterStore& parameters);

  absl::Status OnCheckpoint(const disk::Checkpoint& checkpoint) override;
  absl::Status OnEvent(const disk::Event& event, const Bytes& data) override;
  absl::Status OnImage(FileKind kind, const disk::Image& image, const Bytes& data) override;
  absl::Status OnParameters(const disk::Parameters& header, const Bytes& data) override;
  absl::Status OnProgress(uint64_t done, uint64_t total) override { return progress_(done, total); }

 protected:
  // For a stream that holds records which no file had. `filled` are those that one did.
  virtual absl::Status OnHoles(TableState& table, Stream& stream, const std::vector<Range>& filled);
  // For a table whose records have their values.
  virtual absl::Status OnFilled(TableState& /*table*/) { return {}; }

  using States = std::map<uint64_t, std::unique_ptr<TableState>>;
  const States& tables() const { return tables_; }
  // The first that was logged after the checkpoint began.
  uint64_t first_new_event() const { return first_new_event_; }

 private:
  void Add(std::unique_ptr<TableState> table);
  absl::Status CompleteStreams(const disk::Checkpoint& checkpoint);
  void Finish(TableState& table, const ScanResult& result) const;

  const Environment& environment_;
  const Progress progress_;
  States tables_;
  // For each table, the last event that its snapshot has in it.
  std::map<uint64_t, uint64_t> snapshot_events_;
  uint64_t first_new_event_ = 0;
  // If the last checkpoint could save no patches, the first event whose patch no other has saved.
  std::optional<uint64_t> first_unsaved_event_;
  // Acknowledgements with such patches. The images that are read after them are older.
  std::vector<std::pair<disk::Event, Bytes>> unsaved_patches_;
  StreamRanges filled_;
  std::map<std::string, ParameterSet> parameters_;
};

}  // namespace replayring
