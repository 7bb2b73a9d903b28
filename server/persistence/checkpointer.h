#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/parameters/parameter_store.h"
#include "server/persistence/log.h"
#include "server/persistence/record_files.h"
#include "server/persistence/stream_lists.h"
#include "server/table/catalog.h"

namespace replayring {

// The files that the last checkpoint names, and the segments that were finished since.
struct Holdings {
  struct SavedParameters {
    FileInfo file;
    int64_t version = 0;
  };

  std::vector<FileInfo> files;
  std::map<std::string, SavedParameters> parameters;
  StreamLists stream_lists;
  uint64_t last_complete = 0;
  // The first that came after that checkpoint began.
  uint64_t first_unsaved_event = 0;
  // Above that of every checkpoint, and of every file but the log's, that there has been.
  uint64_t next_number = 1;
};

// Saves what the log does not have, and gives back the space of what is evicted, while the tables
// stay in use. It is not thread-safe.
class Checkpointer {
 public:
  // Up to `slack` bytes of dead data are not worth moving anything for.
  Checkpointer(Log& log, Catalog& catalog, ParameterStore& parameters, Holdings holdings,
               uint64_t slack = uint64_t{2} << 20);

  // If the disk has no room for new files, it still gives back what space it can, and fails. If
  // the folder has lost files, it saves everything again.
  absl::Status Run(bool at_shutdown = false);
  uint64_t next_number() const { return holdings_.next_number; }

  // Has the next checkpoint save all records and parameters, relying on no file that is there.
  void SaveEverything();

 private:
  // The names of the files that are to go, and what must first be written for that.
  struct Plan {
    std::set<std::string> going;
    Unsaved work;
    // The bytes that the disk still has room for.
    double room;
  };

  disk::Checkpoint Snapshot();
  void Clip(Unsaved& unsaved) const;
  double BytesOf(const StreamRanges& ranges, bool of_weights = false) const;
  double PatchBytes(const Unsaved& unsaved) const;
  void RemoveDeadFiles();
  void PlanMoves(Plan& plan) const;
  void PlanPatches(Plan& plan) const;
  absl::StatusOr<Holdings> WriteFiles(disk::Checkpoint& checkpoint);
  void RemoveFilesSince(uint64_t number);
  absl::Status WriteParameters(Holdings& holdings);
  absl::Status WriteDraftOf(disk::Checkpoint& checkpoint, const Holdings& holdings);

  WatchedFolder& folder_;
  Log& log_;
  Catalog& catalog_;
  ParameterStore& parameters_;
  const double slack_;
  Holdings holdings_;
  Unsaved unsaved_;
  bool saves_everything_ = false;
  // Of the checkpoint in progress.
  TablesById tables_;
  absl::flat_hash_map<StreamKey, Range> live_;
};

// Removes our files that neither the checkpoint nor the log after it needs.
absl::Status RemoveUnnamedFiles(Folder& folder, const disk::Checkpoint& checkpoint);

}  // namespace replayring
