#pragma once

#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "common/base/mutex.h"
#include "server/persistence/folder.h"

namespace replayring {

// A folder in memory that keeps no more promises than POSIX makes, and can fill up or fail.
class FakeFolder final : public Folder {
 public:
  using Files = std::map<std::string, std::string>;

  explicit FakeFolder(const Files& files = {}, uint64_t seed = 0);

  // What a reader sees now.
  Files Visible() const;
  // What a loss of power might leave now: unsynced bytes are kept, cut off or zeroed, and unsynced
  // changes of names are kept or not, each by itself.
  Files AfterPowerLoss(std::mt19937_64& random) const;
  uint64_t Size() const;

  // Runs before each step that changes something, with no lock held.
  std::function<void()> before_step;
  uint64_t capacity = uint64_t{1} << 40;
  // One in this many steps fails. 0 means none.
  int failure_odds = 0;

  std::string PathOf(const std::string& name) const override { return "fake/" + name; }
  absl::StatusOr<std::map<std::string, uint64_t>> List() override;
  absl::StatusOr<Space> MeasureSpace() override;
  absl::StatusOr<std::unique_ptr<WritableFile>> OpenToAppend(const std::string& name,
                                                             uint64_t keep) override;
  absl::StatusOr<std::unique_ptr<ReadableFile>> OpenToRead(const std::string& name) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status Remove(const std::string& name) override;
  absl::Status Sync() override;

 private:
  struct Inode {
    std::string visible;
    std::string durable;
    // Bytes that a failed sync has marked clean, though they never reached the disk.
    size_t lost_from = 0;
    size_t lost_to = 0;
  };
  using Names = std::map<std::string, std::shared_ptr<Inode>>;
  class File;

  absl::Status Step();

  mutable Mutex mutex_;
  std::mt19937_64 random_;
  Names names_;
  Names durable_names_;
  // Each sets some names at once. A null inode removes one.
  std::vector<Names> unsynced_changes_;
};

}  // namespace replayring
