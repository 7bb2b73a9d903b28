#include "server/persistence/watched_folder.h"

#include <utility>

#include "common/base/errors.h"
#include "server/persistence/inventory.h"
#include "server/persistence/manifest.h"

namespace replayring {

class WatchedFolder::File final : public WritableFile {
 public:
  File(WatchedFolder& folder, std::string name, std::unique_ptr<WritableFile> file, uint64_t size)
      : folder_(folder), name_(std::move(name)), file_(std::move(file)), size_(size) {}

  absl::Status Append(const Rope& bytes) override {
    size_ += bytes.size();
    return file_->Append(bytes);
  }

  absl::Status Sync() override {
    RR_RETURN_IF_ERROR(file_->Sync());
    const MutexLock lock(folder_.mutex_);
    folder_.sizes_[name_] = size_;
    return absl::OkStatus();
  }

 private:
  WatchedFolder& folder_;
  const std::string name_;
  const std::unique_ptr<WritableFile> file_;
  uint64_t size_;
};

absl::StatusOr<std::map<std::string, uint64_t>> WatchedFolder::Accept() {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(folder_.Relock());
  RR_ASSIGN_OR_RETURN(auto sizes, folder_.List());
  std::erase_if(sizes, [](const auto& file) {
    return file.first != kManifest && !FileName::Parse(file.first);
  });
  for (const auto& [name, size] : sizes) {
    const auto known = sizes_.find(name);
    const bool is_strange = known == sizes_.end() || (name == kManifest && size > known->second);
    if (is_watching_ && is_strange && size > 0) {
      return absl::FailedPreconditionError(
          Quote(PathOf(name)) + " is not this daemon's, which saves again once it is moved away");
    }
  }
  is_watching_ = true;
  sizes_ = std::move(sizes);
  loss_ = absl::OkStatus();
  return sizes_;
}

absl::Status WatchedFolder::Check() {
  const MutexLock lock(mutex_);
  return CheckLocked();
}

absl::Status WatchedFolder::CheckLocked() {
  RR_RETURN_IF_ERROR(loss_);
  const absl::StatusOr<std::map<std::string, uint64_t>> present = folder_.List();
  if (absl::IsNotFound(present.status())) {
    return loss_ = absl::DataLossError(Quote(PathOf("")) + " has gone; create it again");
  }
  RR_RETURN_IF_ERROR(present.status());
  for (const auto& [name, size] : sizes_) {
    const auto found = present->find(name);
    if (found != present->end() && found->second >= size) continue;
    return loss_ = absl::DataLossError(Quote(PathOf(name)) + " has been removed or cut short");
  }
  return folder_.Relock();
}

bool WatchedFolder::has_lost_files() const {
  const MutexLock lock(mutex_);
  return !loss_.ok();
}

absl::StatusOr<std::unique_ptr<WritableFile>> WatchedFolder::OpenToAppend(const std::string& name,
                                                                          uint64_t keep) {
  {
    const MutexLock lock(mutex_);
    // Opening a file that has gone would make a new one, and fill it with zeros up to `keep`.
    RR_RETURN_IF_ERROR(sizes_.contains(name) ? CheckLocked() : loss_);
    if (sizes_.contains(name)) sizes_[name] = keep;
  }
  RR_ASSIGN_OR_RETURN(std::unique_ptr<WritableFile> file, folder_.OpenToAppend(name, keep));
  const MutexLock lock(mutex_);
  sizes_[name] = keep;
  return std::make_unique<File>(*this, name, std::move(file), keep);
}

absl::Status WatchedFolder::Rename(const std::string& from, const std::string& to) {
  uint64_t size = 0;
  {
    // While the disk works, a Check must not miss the file under its old name.
    const MutexLock lock(mutex_);
    RR_RETURN_IF_ERROR(loss_);
    size = sizes_[from];
    sizes_.erase(from);
    if (sizes_.contains(to)) sizes_[to] = std::min(sizes_[to], size);
  }
  RR_RETURN_IF_ERROR(folder_.Rename(from, to));
  const MutexLock lock(mutex_);
  sizes_[to] = size;
  return absl::OkStatus();
}

absl::Status WatchedFolder::Remove(const std::string& name) {
  std::map<std::string, uint64_t>::node_type known;
  {
    const MutexLock lock(mutex_);
    RR_RETURN_IF_ERROR(loss_);
    known = sizes_.extract(name);
  }
  const absl::Status status = folder_.Remove(name);
  const MutexLock lock(mutex_);
  if (!status.ok() && !absl::IsNotFound(status)) sizes_.insert(std::move(known));
  return status;
}

}  // namespace replayring
