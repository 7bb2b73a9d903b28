#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/rope.h"

namespace replayring {

class WritableFile {
 public:
  virtual ~WritableFile() = default;
  // After a failure of either, nothing is known about the bytes since the last good Sync.
  virtual absl::Status Append(const Rope& bytes) = 0;
  virtual absl::Status Sync() = 0;
};

class ReadableFile {
 public:
  virtual ~ReadableFile() = default;
  // All of the bytes, or an error.
  virtual absl::Status Read(uint64_t offset, size_t size, char* out) = 0;
};

// All that the daemon asks of a file system, so that tests can stand in for one. It is thread-safe,
// and its files are not. New names and removals are durable only after Sync.
class Folder {
 public:
  struct Space {
    uint64_t free;
    uint64_t total;
  };

  virtual ~Folder() = default;

  // For messages.
  virtual std::string PathOf(const std::string& name) const = 0;
  // The size of each file.
  virtual absl::StatusOr<std::map<std::string, uint64_t>> List() = 0;
  // Huge if the file system does not tell.
  virtual absl::StatusOr<Space> MeasureSpace() = 0;

  // Creates the file if need be, and cuts it to its first `keep` bytes.
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> OpenToAppend(const std::string& name,
                                                                     uint64_t keep) = 0;
  virtual absl::StatusOr<std::unique_ptr<ReadableFile>> OpenToRead(const std::string& name) = 0;
  virtual absl::Status Rename(const std::string& from, const std::string& to) = 0;
  virtual absl::Status Remove(const std::string& name) = 0;
  virtual absl::Status Sync() = 0;

  // Locks the folder that is at its path now, in case that is no longer the one that was opened.
  virtual absl::Status Relock() { return absl::OkStatus(); }
};

// A real folder, locked against other processes for as long as the result exists. Without
// `create` it is only to be read, and is not changed.
absl::StatusOr<std::unique_ptr<Folder>> OpenFolder(const std::string& path, bool create);

}  // namespace replayring
