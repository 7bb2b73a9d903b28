#include "server/records/former_owners.h"

#include "common/base/limits.h"

namespace replayring {
namespace {

size_t BytesOfFormerOwner(const std::string& stream) { return 192 + 2 * stream.size(); }

}  // namespace

void FormerOwners::Remember(const std::string& stream, const Owner& owner) {
  Forget(stream);
  if (owners_.size() == kMaxStreams) Forget(std::string(by_epoch_.begin()->second));
  owners_[stream] = owner;
  by_epoch_.emplace(owner.epoch, stream);
  bytes_ += BytesOfFormerOwner(stream);
}

void FormerOwners::Forget(const std::string& stream) {
  const auto found = owners_.find(stream);
  if (found == owners_.end()) return;
  by_epoch_.erase({found->second.epoch, stream});
  owners_.erase(found);
  bytes_ -= BytesOfFormerOwner(stream);
}

const Owner* FormerOwners::Find(const std::string& stream) const {
  const auto found = owners_.find(stream);
  return found == owners_.end() ? nullptr : &found->second;
}

void FormerOwners::Save(disk::Checkpoint::Table& table) const {
  for (const auto& [epoch, stream] : by_epoch_) {
    disk::Checkpoint::FormerOwner& saved = *table.add_former_owners();
    saved.set_stream(stream);
    saved.set_writer_id(owners_.at(stream).writer_id);
    saved.set_epoch(epoch);
  }
}

void FormerOwners::Restore(const disk::Checkpoint::Table& table) {
  for (const disk::Checkpoint::FormerOwner& saved : table.former_owners()) {
    Remember(saved.stream(), {saved.writer_id(), saved.epoch()});
  }
}

}  // namespace replayring
