#include <fcntl.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "server/persistence/folder.h"
#include "tensor/errors.h"

namespace replayring {
namespace {

absl::Status Failure(const char* verb, const std::string& path, int error = errno) {
  return absl::UnavailableError(absl::StrCat("cannot ", verb, " ", Quote(path), ": ",
                                             std::generic_category().message(error)));
}

class PosixFile final : public WritableFile, public ReadableFile {
 public:
  static absl::StatusOr<std::unique_ptr<PosixFile>> Open(const std::string& path, int flags) {
    const int descriptor = open(path.c_str(), flags | O_CLOEXEC, 0666);
    if (descriptor < 0) return Failure("open", path);
    return std::make_unique<PosixFile>(path, descriptor);
  }

  PosixFile(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  ~PosixFile() override { close(descriptor_); }
  PosixFile(const PosixFile&) = delete;
  PosixFile& operator=(const PosixFile&) = delete;

  int descriptor() const { return descriptor_; }

  absl::Status CutTo(uint64_t size) {
    size_ = synced_ = static_cast<off_t>(size);
    return ftruncate(descriptor_, size_) == 0 ? absl::OkStatus() : Failure("truncate", path_);
  }

  absl::Status Append(const Rope& bytes) override {
    // The disk starts on one part while the next is being copied.
    constexpr size_t kPartBytes = size_t{2} << 20;
    std::vector<iovec> pieces;
    for (size_t done = 0; done < bytes.size();) {
      const Rope part = bytes.Slice(done, std::min(kPartBytes, bytes.size() - done));
      pieces.clear();
      for (const Bytes& piece : part.pieces()) {
        if (pieces.size() < IOV_MAX) pieces.push_back({const_cast<char*>(piece.data), piece.size});
      }
      const ssize_t written =
          pwritev(descriptor_, pieces.data(), static_cast<int>(pieces.size()), size_);
      if (written < 0 && errno == EINTR) continue;
      if (written < 0) return Failure("write", path_);
      if (std::cmp_greater(written, kPartBytes / 4)) {
        sync_file_range(descriptor_, size_, written, SYNC_FILE_RANGE_WRITE);
      }
      size_ += written;
      done += written;
    }
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    if (fdatasync(descriptor_) != 0) return Failure("sync", path_);
    // Nothing reads them before the next start, and cached pages count against a container's limit.
    const off_t first = std::exchange(synced_, size_) & ~off_t{0xffff};
    if (size_ - first > 0x10000)
      posix_fadvise(descriptor_, first, size_ - first, POSIX_FADV_DONTNEED);
    return absl::OkStatus();
  }

  absl::Status Read(uint64_t offset, size_t size, char* out) override {
    for (size_t done = 0; done < size;) {
      const ssize_t count =
          pread(descriptor_, out + done, size - done, static_cast<off_t>(offset + done));
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return Failure("read", path_, count == 0 ? ENODATA : errno);
      done += count;
    }
    return absl::OkStatus();
  }

 private:
  std::string path_;
  int descriptor_;
  off_t size_ = 0;
  off_t synced_ = 0;
};

absl::Status SyncFolder(const std::string& path) {
  RR_ASSIGN_OR_RETURN(const auto folder, PosixFile::Open(path, O_RDONLY | O_DIRECTORY));
  return fsync(folder->descriptor()) == 0 ? absl::OkStatus() : Failure("sync", path);
}

// Each new folder's name is synced in its parent.
absl::Status CreateFolders(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::exists(path, error)) return absl::OkStatus();
  RR_RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  std::filesystem::create_directory(path, error);
  return error ? Failure("create", path, error.value()) : SyncFolder(path.parent_path());
}

class PosixFolder final : public Folder {
 public:
  PosixFolder(std::filesystem::path path, std::unique_ptr<PosixFile> lock)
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
    if (error) return Failure("list", path_, error.value());
    return sizes;
  }

  absl::StatusOr<Space> MeasureSpace() override {
    struct statvfs disk{};
    if (fstatvfs(lock_->descriptor(), &disk) != 0) return Failure("measure", path_);
    return Space{disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize};
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> OpenToAppend(const std::string& name,
                                                             uint64_t keep) override {
    RR_ASSIGN_OR_RETURN(auto file, PosixFile::Open(PathOf(name), O_WRONLY | O_CREAT));
    RR_RETURN_IF_ERROR(file->CutTo(keep));
    return file;
  }

  absl::StatusOr<std::unique_ptr<ReadableFile>> OpenToRead(const std::string& name) override {
    RR_ASSIGN_OR_RETURN(auto file, PosixFile::Open(PathOf(name), O_RDONLY));
    posix_fadvise(file->descriptor(), 0, 0, POSIX_FADV_SEQUENTIAL);
    return file;
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    const std::string source = PathOf(from);
    const std::string target = PathOf(to);
    return rename(source.c_str(), target.c_str()) == 0 ? absl::OkStatus()
                                                       : Failure("rename", source);
  }

  absl::Status Remove(const std::string& name) override {
    const std::string path = PathOf(name);
    return unlink(path.c_str()) == 0 ? absl::OkStatus() : Failure("remove", path);
  }

  absl::Status Sync() override { return SyncFolder(path_); }

 private:
  std::filesystem::path path_;
  std::unique_ptr<PosixFile> lock_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Folder>> OpenFolder(const std::string& path, bool create) {
  if (path.empty()) return absl::InvalidArgumentError("a data folder's path must not be empty");
  if (create) RR_RETURN_IF_ERROR(CreateFolders(std::filesystem::absolute(path)));
  RR_ASSIGN_OR_RETURN(auto lock, PosixFile::Open(path, O_RDONLY | O_DIRECTORY));
  if (flock(lock->descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return Failure("lock", path);
    return absl::FailedPreconditionError(Quote(path) + " is in use by another replayring process");
  }
  return std::make_unique<PosixFolder>(path, std::move(lock));
}

}  // namespace replayring
