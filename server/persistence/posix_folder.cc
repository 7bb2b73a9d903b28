#include <fcntl.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "server/persistence/posix_file.h"
#include "tensor/errors.h"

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

class PosixFolder final : public Folder {
 public:
  PosixFolder(std::filesystem::path path, Descriptor lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  std::string PathOf(const std::string& name) const override { return path_ / name; }

  absl::StatusOr<std::map<std::string, uint64_t>> List() override {
    std::map<std::string, uint64_t> sizes;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(path_, error), end; entry != end;
         entry.increment(error)) {
      std::error_code not_a_file;
      const uint64_t size = entry->file_size(not_a_file);
      if (!not_a_file) sizes[entry->path().filename()] = size;
    }
    if (error) return SystemError("list", path_, error.value());
    return sizes;
  }

  absl::StatusOr<Space> MeasureSpace() override {
    struct statvfs disk{};
    if (fstatvfs(lock_.get(), &disk) != 0) return SystemError("measure", path_);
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

 private:
  std::filesystem::path path_;
  Descriptor lock_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Folder>> OpenFolder(const std::string& path, bool create) {
  if (path.empty()) return absl::InvalidArgumentError("a data folder's path must not be empty");
  if (create) RR_RETURN_IF_ERROR(CreateFolders(std::filesystem::absolute(path)));
  RR_ASSIGN_OR_RETURN(auto lock, OpenDescriptor(path));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return SystemError("lock", path);
    return absl::FailedPreconditionError(Quote(path) + " is in use by another replayring process");
  }
  return std::make_unique<PosixFolder>(path, std::move(lock));
}

}  // namespace replayring
