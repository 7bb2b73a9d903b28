#pragma once

#include <map>
#include <memory>
#include <string>

#include "common/base/mutex.h"
#include "server/persistence/folder.h"

namespace replayring {

// A folder that remembers what has been saved in it, and notices when some of that is gone. A write
// to a file that was deleted under the daemon succeeds, so no error of the disk would show it.
class WatchedFolder final : public Folder {
 public:
  explicit WatchedFolder(Folder& folder) : folder_(folder) {}

  // Takes the files as they are now for those that count, returns their sizes, and ends a loss. It
  // fails if another process has the folder, or has put its own data there since the last time.
  absl::StatusOr<std::map<std::string, uint64_t>> Accept();
  // DATA_LOSS if a file is missing or has shrunk. From then until Accept, all changes fail so too.
  absl::Status Check();
  bool has_lost_files() const;

  std::string PathOf(const std::string& name) const override { return folder_.PathOf(name); }
  absl::StatusOr<std::map<std::string, uint64_t>> List() override { return folder_.List(); }
  absl::StatusOr<Space> MeasureSpace() override { return folder_.MeasureSpace(); }
  absl::StatusOr<std::unique_ptr<WritableFile>> OpenToAppend(const std::string& name,
                                                             uint64_t keep) override;
  absl::StatusOr<std::unique_ptr<ReadableFile>> OpenToRead(const std::string& name) override {
    return folder_.OpenToRead(name);
  }
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status Remove(const std::string& name) override;
  absl::Status Sync() override { return folder_.Sync(); }

 private:
  class File;

  absl::Status CheckLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Folder& folder_;
  mutable Mutex mutex_;
  bool is_watching_ ABSL_GUARDED_BY(mutex_) = false;
  // How much of each file has been synced.
  std::map<std::string, uint64_t> sizes_ ABSL_GUARDED_BY(mutex_);
  absl::Status loss_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
