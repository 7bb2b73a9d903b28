#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "common/base/errors.h"
#include "common/base/mutex.h"
#include "server/persistence/posix_file.h"

namespace replayring {
namespace {

absl::StatusOr<Descriptor> OpenDescriptor(const std::string& folder) {
  Descriptor descriptor = OpenPath(folder, O_RDONLY | O_DIRECTORY);
  if (descriptor.get() < 0) return SystemError("open", folder);
  return descriptor;
}

absl::Status SyncFolder(const std::string& path) {
  RR_ASSIGN_OR_RETURN(const auto folder, OpenDescriptor(path));
  return fsync(folder.get()) == 0 ? absl::OkStatus() : SystemError("sync", path);
}

// Each new folder's name is synced in its parent.
absl::Status CreateFolders(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::exists(path, error)) return absl::OkStatus();
  RR_RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  std::filesystem::create_directory(path, error);
  return error ? SystemError("create", path, error.value()) : SyncFolder(path.parent_path());
}

constexpr char kLockFile[] = "lock";

// A lock on a file also holds between the hosts of a network file system. One on the folder itself
// keeps out the first release, which knows of no other.
struct FolderLock {
  Descriptor folder;
  Descriptor file;
};

absl::Status Lock(const Descriptor& descriptor, int kind, const std::string& folder) {
  if (flock(descriptor.get(), kind | LOCK_NB) == 0) return absl::OkStatus();
  if (errno != EWOULDBLOCK) return SystemError("lock", folder);
  return absl::FailedPreconditionError(Quote(folder) + " is in use by another replayring process");
}

absl::StatusOr<FolderLock> LockFolder(const std::filesystem::path& path, bool to_write) {
  FolderLock lock;
  RR_ASSIGN_OR_RETURN(lock.folder, OpenDescriptor(path));
  RR_RETURN_IF_ERROR(Lock(lock.folder, LOCK_EX, path));
  lock.file = OpenPath(path / kLockFile, to_write ? O_RDWR | O_CREAT : O_RDONLY);
  if (lock.file.get() >= 0) {
    RR_RETURN_IF_ERROR(Lock(lock.file, to_write ? LOCK_EX : LOCK_SH, path));
  } else if (to_write || errno != ENOENT) {
    return SystemError("open", path / kLockFile);
  }
  return lock;
}

bool IsAt(const Descriptor& descriptor, const std::filesystem::path& path) {
  struct stat held{};
  struct stat named{};
  return fstat(descriptor.get(), &held) == 0 && stat(path.c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

class PosixFolder final : public Folder {
 public:
  PosixFolder(std::filesystem::path path, FolderLock lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  std::string PathOf(const std::string& name) const override { return path_ / name; }

  absl::StatusOr<std::map<std::string, uint64_t>> List() override {
    std::map<std::string, uint64_t> sizes;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(path_, error), end; entry != end;
         entry.increment(error)) {
      std::error_code not_a_file;
      const uint64_t size = entry->file_size(not_a_file);
      if (!not_a_file && entry->path().filename() != kLockFile)
        sizes[entry->path().filename()] = size;
    }
    if (error) return SystemError("list", path_, error.value());
    return sizes;
  }

  absl::StatusOr<Space> MeasureSpace() override {
    struct statvfs disk{};
    if (statvfs(path_.c_str(), &disk) != 0) return SystemError("measure", path_);
    if (disk.f_blocks == 0) return Space{uint64_t{1} << 60, uint64_t{1} << 60};
    return Space{disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize};
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> OpenToAppend(const std::string& name,
                                                             uint64_t keep) override {
    return OpenPosixToAppend(PathOf(name), keep);
  }

  absl::StatusOr<std::unique_ptr<ReadableFile>> OpenToRead(const std::string& name) override {
    return OpenPosixToRead(PathOf(name));
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    const std::string source = PathOf(from);
    const std::string target = PathOf(to);
    return rename(source.c_str(), target.c_str()) == 0 ? absl::OkStatus()
                                                       : SystemError("rename", source);
  }

  absl::Status Remove(const std::string& name) override {
    const std::string path = PathOf(name);
    return unlink(path.c_str()) == 0 ? absl::OkStatus() : SystemError("remove", path);
  }

  absl::Status Sync() override { return SyncFolder(path_); }

  absl::Status Relock() override {
    const MutexLock guard(mutex_);
    if (IsAt(lock_.file, path_ / kLockFile)) return absl::OkStatus();
    lock_ = FolderLock();
    RR_ASSIGN_OR_RETURN(lock_, LockFolder(path_, /*to_write=*/true));
    return absl::OkStatus();
  }

 private:
  const std::filesystem::path path_;
  Mutex mutex_;
  FolderLock lock_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Folder>> OpenFolder(const std::string& path, bool create) {
  if (path.empty()) return absl::InvalidArgumentError("a data folder's path must not be empty");
  if (create) RR_RETURN_IF_ERROR(CreateFolders(std::filesystem::absolute(path)));
  RR_ASSIGN_OR_RETURN(FolderLock lock, LockFolder(path, /*to_write=*/create));
  return std::make_unique<PosixFolder>(path, std::move(lock));
}

}  // namespace replayring
