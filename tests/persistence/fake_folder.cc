#include "tests/persistence/fake_folder.h"

#include <algorithm>

#include "common/base/errors.h"

namespace replayring {

class FakeFolder::File final : public WritableFile, public ReadableFile {
 public:
  File(FakeFolder& folder, std::shared_ptr<Inode> inode)
      : folder_(folder), inode_(std::move(inode)) {}

  absl::Status Append(const Rope& bytes) override {
    const absl::Status status = folder_.Step();
    const uint64_t room = folder_.MeasureSpace()->free;
    const size_t size = std::min<size_t>(status.ok() ? bytes.size() : bytes.size() / 2, room);
    const MutexLock lock(folder_.mutex_);
    inode_->visible += std::string(bytes.Slice(0, size).Flatten().view());
    return size == bytes.size() || !status.ok() ? status : absl::UnavailableError("no space left");
  }

  absl::Status Sync() override {
    const absl::Status status = folder_.Step();
    const MutexLock lock(folder_.mutex_);
    Inode& inode = *inode_;
    if (status.ok()) {
      inode.durable = inode.visible;
      std::fill(&inode.durable[inode.lost_from], &inode.durable[inode.lost_to], 0);
    } else {
      inode.lost_from = std::min(inode.durable.size(), inode.visible.size());
      inode.lost_to = inode.visible.size();
    }
    return status;
  }

  absl::Status Read(uint64_t offset, size_t size, char* out) override {
    const MutexLock lock(folder_.mutex_);
    RR_CHECK(inode_->visible.copy(out, size, offset) == size);
    return absl::OkStatus();
  }

 private:
  FakeFolder& folder_;
  std::shared_ptr<Inode> inode_;
};

FakeFolder::FakeFolder(const Files& files, uint64_t seed) : random_(seed) {
  for (const auto& [name, bytes] : files)
    names_[name] = std::make_shared<Inode>(Inode{bytes, bytes});
  durable_names_ = names_;
}

absl::Status FakeFolder::Step() {
  if (before_step) before_step();
  const MutexLock lock(mutex_);
  const bool fails = failure_odds > 0 && random_() % failure_odds == 0;
  return fails ? absl::UnavailableError("input/output error") : absl::OkStatus();
}

FakeFolder::Files FakeFolder::Visible() const {
  const MutexLock lock(mutex_);
  Files files;
  for (const auto& [name, inode] : names_) files[name] = inode->visible;
  return files;
}

FakeFolder::Files FakeFolder::AfterPowerLoss(std::mt19937_64& random) const {
  constexpr size_t kSector = 64;
  const MutexLock lock(mutex_);
  Names names = durable_names_;
  for (const Names& change : unsynced_changes_) {
    if (random() % 2 == 0) continue;
    for (const auto& [name, inode] : change) names[name] = inode;
  }
  Files files;
  for (const auto& [name, inode] : names) {
    if (inode == nullptr) continue;
    std::string& bytes = files[name] = inode->durable;
    if (random() % 3 == 0) continue;
    const size_t same = std::ranges::mismatch(inode->visible, bytes).in1 - inode->visible.begin();
    bytes = inode->visible.substr(0, same + random() % (inode->visible.size() - same + 1));
    for (size_t at = same; at < bytes.size(); at += kSector) {
      if (random() % 16 == 0) std::fill_n(&bytes[at], std::min(kSector, bytes.size() - at), 0);
    }
    for (size_t at = inode->lost_from; at < std::min(inode->lost_to, bytes.size()); ++at)
      bytes[at] = 0;
  }
  return files;
}

uint64_t FakeFolder::Size() const {
  const MutexLock lock(mutex_);
  uint64_t size = 0;
  for (const auto& [name, inode] : names_) size += inode->visible.size();
  return size;
}

absl::StatusOr<std::map<std::string, uint64_t>> FakeFolder::List() {
  const MutexLock lock(mutex_);
  std::map<std::string, uint64_t> sizes;
  for (const auto& [name, inode] : names_) sizes[name] = inode->visible.size();
  return sizes;
}

absl::StatusOr<Folder::Space> FakeFolder::MeasureSpace() {
  return Space{capacity - std::min(capacity, Size()), capacity};
}

absl::StatusOr<std::unique_ptr<WritableFile>> FakeFolder::OpenToAppend(const std::string& name,
                                                                       uint64_t keep) {
  RR_RETURN_IF_ERROR(Step());
  const MutexLock lock(mutex_);
  std::shared_ptr<Inode>& inode = names_[name];
  if (inode == nullptr) {
    inode = std::make_shared<Inode>();
    unsynced_changes_.push_back({{name, inode}});
  }
  inode->visible.resize(keep);
  inode->lost_from = std::min<size_t>(inode->lost_from, keep);
  inode->lost_to = std::min<size_t>(inode->lost_to, keep);
  return std::make_unique<File>(*this, inode);
}

absl::StatusOr<std::unique_ptr<ReadableFile>> FakeFolder::OpenToRead(const std::string& name) {
  const MutexLock lock(mutex_);
  return std::make_unique<File>(*this, names_.at(name));
}

absl::Status FakeFolder::Rename(const std::string& from, const std::string& to) {
  RR_RETURN_IF_ERROR(Step());
  const MutexLock lock(mutex_);
  names_[to] = names_.extract(from).mapped();
  unsynced_changes_.push_back({{from, nullptr}, {to, names_[to]}});
  return absl::OkStatus();
}

absl::Status FakeFolder::Remove(const std::string& name) {
  RR_RETURN_IF_ERROR(Step());
  const MutexLock lock(mutex_);
  if (names_.erase(name) == 0) return absl::NotFoundError(name);
  unsynced_changes_.push_back({{name, nullptr}});
  return absl::OkStatus();
}

absl::Status FakeFolder::Sync() {
  RR_RETURN_IF_ERROR(Step());
  const MutexLock lock(mutex_);
  durable_names_ = names_;
  unsynced_changes_.clear();
  return absl::OkStatus();
}

}  // namespace replayring
