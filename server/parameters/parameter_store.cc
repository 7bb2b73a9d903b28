#include "server/parameters/parameter_store.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "common/wire/envelope.h"

namespace replayring {
namespace {

// The layout holds Python's own values as JSON, so it can be the larger part.
size_t StoredBytes(const v1::Layout& layout, size_t data_bytes) {
  return layout.SpaceUsedLong() + data_bytes;
}

}  // namespace

std::shared_ptr<const ParameterSet> ParameterStore::Newest(const std::string& name) const {
  const auto found = sets_.find(name);
  return found == sets_.end() ? nullptr : found->second;
}

MemoryUse ParameterStore::UseOf(const std::string& name, size_t bytes) const {
  const MutexLock lock(mutex_);
  const std::shared_ptr<const ParameterSet> old = Newest(name);
  if (old == nullptr) return MemoryUse::Growth();
  // Text and JSON make each version a little longer or shorter than the last.
  const size_t old_bytes = StoredBytes(old->layout, old->data.size);
  const bool is_alike = bytes <= old_bytes + old_bytes / 16 + kDataAlignment;
  return is_alike ? MemoryUse::Replacement(old_bytes) : MemoryUse::Growth();
}

absl::StatusOr<int64_t> ParameterStore::Publish(const std::string& name,
                                                const TensorDict& parameters) {
  RR_RETURN_IF_ERROR(CheckName("parameter name", name));
  size_t bytes = 0;
  for (const auto& [key, leaf] : parameters.Leaves()) bytes += leaf.bytes().size();
  RR_RETURN_IF_ERROR(CheckBatchBytes("the parameter set", bytes));
  auto set = std::make_shared<ParameterSet>();
  Rope data;
  EncodeTensorDict(parameters, set->layout, data);
  const MemoryUse use = UseOf(name, StoredBytes(set->layout, data.size()));
  set->layout_charge = std::make_unique<Charge>(environment_.pool.budget());
  RR_RETURN_IF_ERROR(set->layout_charge->Add(StoredBytes(set->layout, 0), use));
  RR_ASSIGN_OR_RETURN(const Block block, environment_.pool.Allocate(data.size(), use));
  data.CopyTo(0, data.size(), block.get());
  set->data = {block, block.get(), data.size()};

  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(status_);
  const std::shared_ptr<const ParameterSet> old = Newest(name);
  if (old == nullptr && sets_.size() >= kMaxParameterSets) {
    return Error(Reason::kTooMany, "the daemon has ", kMaxParameterSets,
                 " named parameter sets, which is the limit");
  }
  // Starting from the clock keeps versions rising across restarts: no Publish takes under 1 µs.
  set->version = old != nullptr ? old->version + 1 : 0;
  if (old == nullptr || old->recovered)
    set->version = std::max(set->version, environment_.now_micros());
  sets_[name] = set;
  fetchers_.Release([&](const std::string& wanted) { return wanted == name; });
  return set->version;
}

Attempt<std::shared_ptr<const ParameterSet>> ParameterStore::Fetch(
    const std::string& name, std::optional<int64_t> newer_than, const Caller& caller) {
  RR_RETURN_IF_ERROR(CheckName("parameter name", name));
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(status_);
  std::shared_ptr<const ParameterSet> set = Newest(name);
  if (set != nullptr && (!newer_than || set->version > *newer_than)) return set;
  fetchers_.Park(caller.waiter, name);
  if (set == nullptr) return Waiting::For(Quote(name), " to be published");
  return Waiting::For("a version of ", Quote(name), " newer than ", newer_than.value_or(0),
                      "; the newest is ", set->version);
}

void ParameterStore::Unpark(const Waiter& waiter) {
  const MutexLock lock(mutex_);
  fetchers_.Unpark(&waiter);
}

ParameterStore::Sets ParameterStore::List() const {
  const MutexLock lock(mutex_);
  return sets_;
}

void ParameterStore::Adopt(const std::string& name, ParameterSet set) {
  set.recovered = true;
  set.layout_charge = std::make_unique<Charge>(environment_.pool.budget());
  set.layout_charge->Set(StoredBytes(set.layout, 0));
  const MutexLock lock(mutex_);
  sets_[name] = std::make_shared<ParameterSet>(std::move(set));
}

void ParameterStore::SetStatus(const absl::Status& status) {
  const MutexLock lock(mutex_);
  status_ = status;
  fetchers_.Release([](const std::string& /*name*/) { return true; });
}

}  // namespace replayring
