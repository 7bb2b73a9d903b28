#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "server/persistence/checkpointer.h"

namespace replayring {

// What a scan finds, in the order in which it must be applied. An error ends the scan.
class Findings {
 public:
  virtual ~Findings() = default;

  virtual absl::Status OnCheckpoint(const disk::Checkpoint& /*checkpoint*/) { return {}; }
  virtual absl::Status OnEvent(const disk::Event& /*event*/, const Bytes& /*data*/) { return {}; }
  virtual absl::Status OnImage(FileKind /*kind*/, const disk::Image& /*image*/,
                               const Bytes& /*data*/) {
    return {};
  }
  virtual absl::Status OnParameters(const disk::Parameters& /*header*/, const Bytes& /*data*/) {
    return {};
  }
  virtual absl::Status OnProgress(uint64_t /*done*/, uint64_t /*total*/) { return {}; }
  // If it returns OK, the scan goes on from the next frame that is whole.
  virtual absl::Status OnDamage(const absl::Status& damage) { return damage; }
};

struct ScanResult {
  // The folder has no files of ours yet.
  bool is_new = false;
  disk::Checkpoint checkpoint;
  Holdings holdings;
  Log::End log;
  uint64_t bytes = 0;
  // At the end of the log: what a crash left unfinished, and was never reported durable.
  uint64_t torn_bytes = 0;
};

// Reads and checks every file that counts, and changes nothing.
absl::StatusOr<ScanResult> ScanFolder(Folder& folder, Findings& findings);

}  // namespace replayring
