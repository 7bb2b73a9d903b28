#include "server/persistence/posix_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <system_error>
#include <utility>

#include "common/base/errors.h"

namespace replayring {
namespace {

// Of offsets and sizes in direct I/O. It is also a multiple of every page size.
constexpr size_t kAlignment = size_t{64} << 10;
constexpr size_t kPartBytes = size_t{4} << 20;
// At a limit on processes, the work is done when its result is asked for.
constexpr auto kOnAThreadIfPossible = std::launch::async | std::launch::deferred;

struct Unmap {
  void operator()(char* part) const { munmap(part, kPartBytes); }
};
using MappedPart = std::unique_ptr<char, Unmap>;

// Not from the heap: an aligned allocation needs a larger hole than the last one has left, so each
// file could add its parts to what is resident.
MappedPart MapPart() {
  void* const part =
      mmap(nullptr, kPartBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  RR_CHECK(part != MAP_FAILED);
  madvise(part, kPartBytes, MADV_HUGEPAGE);
  return MappedPart(static_cast<char*>(part));
}

// A file, through two descriptors. No page is ever written through both.
class DualFile {
 public:
  DualFile(const std::string& path, int flags)
      : path(path),
        cached(OpenPath(path, flags)),
        error(errno),
        direct(OpenPath(path, flags | O_DIRECT)) {}

  // Calls pread or pwrite once, directly if that is asked for and works.
  template <typename Operation, typename Pointer>
  ssize_t Transfer(Operation operation, Pointer bytes, size_t size, uint64_t offset,
                   bool directly) {
    while (true) {
      directly = directly && direct.get() >= 0;
      const ssize_t count = operation(directly ? direct.get() : cached.get(), bytes, size,
                                      static_cast<off_t>(offset));
      if (count >= 0 || (errno != EINTR && !(directly && errno == EINVAL))) return count;
      if (errno == EINVAL) directly = false;
    }
  }

  const std::string path;
  const Descriptor cached;
  // Why `cached` did not open, if it did not.
  const int error;
  const Descriptor direct;
};

// Fills one part while another thread writes the last.
class AppendedFile final : public WritableFile {
 public:
  AppendedFile(const std::string& path, uint64_t size)
      : file_(path, O_WRONLY | O_CREAT), size_(size), synced_(size) {}

  absl::Status CutToSize() {
    if (file_.cached.get() < 0) return SystemError("open", file_.path, file_.error);
    if (ftruncate(file_.cached.get(), static_cast<off_t>(size_)) == 0) return absl::OkStatus();
    return SystemError("truncate", file_.path);
  }

  absl::Status Append(const Rope& bytes) override {
    // Writing past the end would hide the loss behind a hole.
    if (std::cmp_less(lseek(file_.cached.get(), 0, SEEK_END), synced_)) {
      return absl::DataLossError(Quote(file_.path) + " has been cut short");
    }
    for (size_t done = 0; done < bytes.size();) {
      const size_t left = bytes.size() - done;
      const size_t size = size_ % kAlignment == 0 && left >= kAlignment
                              ? std::min(left - left % kAlignment, kPartBytes)
                              : std::min(left, kAlignment - size_ % kAlignment);
      if (size < kAlignment) {
        RR_RETURN_IF_ERROR(Write(bytes.Slice(done, size).Copy().view(), size_));
      } else {
        if (filling_ == nullptr) filling_ = MapPart();
        bytes.CopyTo(done, size, filling_.get());
        RR_RETURN_IF_ERROR(AwaitWrite());
        std::swap(filling_, leaving_);
        write_ = std::async(kOnAThreadIfPossible, &AppendedFile::Write, this,
                            absl::string_view(leaving_.get(), size), size_);
      }
      size_ += size;
      done += size;
    }
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    RR_RETURN_IF_ERROR(AwaitWrite());
    if (fdatasync(file_.cached.get()) != 0) return SystemError("sync", file_.path);
    synced_ = size_;
    return absl::OkStatus();
  }

 private:
  absl::Status Write(absl::string_view bytes, uint64_t offset) {
    while (!bytes.empty()) {
      const bool directly = offset % kAlignment == 0 && bytes.size() % kAlignment == 0;
      const ssize_t written = file_.Transfer(pwrite, bytes.data(), bytes.size(), offset, directly);
      if (written < 0) return SystemError("write", file_.path);
      offset += written;
      bytes.remove_prefix(written);
    }
    return absl::OkStatus();
  }

  absl::Status AwaitWrite() { return write_.valid() ? write_.get() : absl::OkStatus(); }

  DualFile file_;
  uint64_t size_;
  uint64_t synced_;
  MappedPart filling_;
  MappedPart leaving_;
  // Last, since destroying it waits for its thread.
  std::future<absl::Status> write_;
};

// Reads a part at a time, and the next one on another thread meanwhile.
class ReadAheadFile final : public ReadableFile {
 public:
  explicit ReadAheadFile(const std::string& path) : file_(path, O_RDONLY) {}

  absl::Status status() const {
    return file_.cached.get() >= 0 ? absl::OkStatus()
                                   : SystemError("open", file_.path, file_.error);
  }

  absl::Status Read(uint64_t offset, size_t size, char* out) override {
    for (const uint64_t stop = offset + size; offset < stop;) {
      const size_t skipped = offset % kPartBytes;
      if (current_.part == nullptr || current_.offset != offset - skipped) MoveTo(offset - skipped);
      RR_RETURN_IF_ERROR(current_.status);
      if (skipped >= current_.size) return SystemError("read", file_.path, ENODATA);
      const size_t count = std::min<uint64_t>(stop - offset, current_.size - skipped);
      std::memcpy(out, current_.part.get() + skipped, count);
      out += count;
      offset += count;
    }
    return absl::OkStatus();
  }

 private:
  struct Loaded {
    MappedPart part;
    uint64_t offset = 0;
    size_t size = 0;
    absl::Status status;
  };

  Loaded Load(MappedPart part, uint64_t offset) {
    Loaded loaded{part != nullptr ? std::move(part) : MapPart(), offset};
    for (ssize_t count = 1; count > 0 && loaded.size < kPartBytes;
         loaded.size += std::max<ssize_t>(count, 0)) {
      count = file_.Transfer(pread, loaded.part.get() + loaded.size, kPartBytes - loaded.size,
                             offset + loaded.size, loaded.size % kAlignment == 0);
      if (count < 0) loaded.status = SystemError("read", file_.path);
    }
    return loaded;
  }

  void MoveTo(uint64_t offset) {
    MappedPart spare = std::move(current_.part);
    current_ = next_.valid() ? next_.get() : Loaded();
    if (current_.part == nullptr || current_.offset != offset)
      current_ = Load(std::move(current_.part), offset);
    if (current_.size == kPartBytes) {
      next_ = std::async(kOnAThreadIfPossible, &ReadAheadFile::Load, this, std::move(spare),
                         offset + kPartBytes);
    }
  }

  DualFile file_;
  Loaded current_;
  // Last, since destroying it waits for its thread.
  std::future<Loaded> next_;
};

}  // namespace

absl::Status SystemError(const char* verb, const std::string& path, int error) {
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable,
          absl::StrCat("cannot ", verb, " ", Quote(path), ": ",
                       std::generic_category().message(error))};
}

Descriptor OpenPath(const std::string& path, int flags) {
  return Descriptor(open(path.c_str(), flags | O_CLOEXEC, 0666));
}

absl::StatusOr<std::unique_ptr<WritableFile>> OpenPosixToAppend(const std::string& path,
                                                                uint64_t keep) {
  auto file = std::make_unique<AppendedFile>(path, keep);
  RR_RETURN_IF_ERROR(file->CutToSize());
  return file;
}

absl::StatusOr<std::unique_ptr<ReadableFile>> OpenPosixToRead(const std::string& path) {
  auto file = std::make_unique<ReadAheadFile>(path);
  RR_RETURN_IF_ERROR(file->status());
  return file;
}

}  // namespace replayring
