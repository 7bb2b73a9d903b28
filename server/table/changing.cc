#include "server/table/changing.h"

#include <google/protobuf/util/message_differencer.h>

#include <tuple>
#include <utility>
#include <vector>

#include "server/records/shrinking.h"

namespace replayring {
namespace {

size_t BytesAddedBy(const Definition& next, const RecordStore& store) {
  const std::optional<DefaultColumns> columns = store.ColumnsFor(next);
  return columns ? columns->bytes() : 0;
}

// What is known beforehand. The entries for trajectories and windows show as they are built.
absl::Status CheckMemory(const TableState& table, const Definition& next) {
  const RecordStore& store = table.store;
  size_t bytes = store.size() * BytesAddedBy(next, store);
  for (const auto& definition : next.views) {
    View* view = table.views.Find(definition->name);
    if (view != nullptr && view->index().Serves(*definition)) continue;
    bytes += store.streams().size() * RecordObserver::kBytesPerStream;
    if (definition->has_priorities()) bytes += store.size() * PriorityIndex::kBytesPerSlot * 5 / 4;
  }
  return bytes > 0 ? store.budget().CheckRoom(bytes, MemoryUse::Growth()) : absl::OkStatus();
}

absl::Status DoesNotFit(const absl::Status& status) {
  return ReasonOf(status) == Reason::kNoRoom
             ? WithContext(status, "the change does not fit into memory")
             : status;
}

}  // namespace

TableChange::~TableChange() {
  if (!turn_) return;
  Table::Lock lock(table_);
  End(lock);
}

void TableChange::End(Table::Lock& lock) {
  if (!turn_) return;
  lock->views.CancelPreparation();
  turn_.reset();
  lock.FreeDiscarded();
  lock.Unlocked([&] { columns_.reset(); });
}

absl::StatusOr<std::shared_ptr<const Definition>> TableChange::Plan(const Table::Lock& lock) {
  const Definition& present = *lock->definition();
  disk::Definition edited = present.saved;
  RR_RETURN_IF_ERROR(request_.edit(edited));
  if (google::protobuf::util::MessageDifferencer::Equals(edited, present.saved)) return nullptr;
  RR_RETURN_IF_ERROR(lock.AdmitChange());
  RR_ASSIGN_OR_RETURN(auto next, present.Become(std::move(edited)));
  if (const absl::Status evictions = CheckEvictions(lock, *next); !evictions.ok()) {
    if (!request_.edit_without_evicting) return evictions;
    request_.edit = std::exchange(request_.edit_without_evicting, {});
    return Plan(lock);
  }
  RR_RETURN_IF_ERROR(DoesNotFit(CheckMemory(*lock, *next)));
  return next;
}

absl::Status TableChange::CheckEvictions(const Table::Lock& lock, const Definition& next) const {
  if (request_.may_evict) return absl::OkStatus();
  const int64_t excess =
      Shrinking(lock->store, next, BytesAddedBy(next, lock->store)).CountExcess();
  if (excess <= 0) return absl::OkStatus();
  return Error(Reason::kBadOptions, "the change would evict at least ", excess, " of the ",
               lock->store.size(), " records of table ", Quote(table_.name()),
               ", which needs evict=True");
}

absl::Status TableChange::BuildIndexes(Table::Lock& lock) const {
  while (View* view = lock->views.FindUnbuilt()) {
    const size_t cost = view->Build();
    RR_RETURN_IF_ERROR(lock->views.Fault());
    lock->store.ChargeIndexes();
    if (cost > 0)
      RR_RETURN_IF_ERROR(DoesNotFit(lock->store.budget().CheckRoom(0, MemoryUse::Growth())));
    lock.Spend(cost);
    RR_RETURN_IF_ERROR(lock.retired());
  }
  return absl::OkStatus();
}

absl::Status TableChange::FillColumns(Table::Lock& lock) {
  absl::Status status;
  // The second round is for what was written during the first, and leaves little for the last step.
  for (int round = 0; round < 2 && columns_ && status.ok(); ++round) {
    std::vector<std::pair<uint64_t, Range>> streams;
    for (const Stream* stream : lock->store.streams().All())
      streams.emplace_back(stream->serial, stream->ring.kept());
    lock.Unlocked([&] {
      for (const auto& [serial, held] : streams) {
        if (status.ok()) status = columns_->Fill(serial, held, MemoryUse::Growth());
      }
    });
  }
  return DoesNotFit(status);
}

Attempt<Done> TableChange::Shrink(Table::Lock& lock, const Caller& caller) const {
  Shrinking shrinking(lock->store, *next_, columns_ ? columns_->bytes() : 0);
  RR_ASSIGN_OR_WAIT(const Turns::Turn turn, lock.TakeTurn(Turns::Kind::kShared, caller));
  for (bool has_more = shrinking.CountExcess() > 0; has_more; lock.Spend(StepLock::kStepCost)) {
    RR_RETURN_IF_ERROR(lock.AdmitChange());
    has_more = shrinking.Step();
    lock.CommitEvictions();
  }
  return Done();
}

Attempt<uint64_t> TableChange::Advance(Table::Lock& lock, const Caller& caller) {
  if (!turn_) {
    RR_ASSIGN_OR_WAIT(turn_, lock.TakeTurnToChange(caller));
  }
  const auto is_prepared = [&] { return next_ != nullptr && lock->views.next() == next_; };
  while (!is_prepared()) {
    RR_RETURN_IF_ERROR(lock.retired());
    RR_ASSIGN_OR_RETURN(next_, Plan(lock));
    if (next_ == nullptr || request_.check_only) return lock.defined();
    {
      // An update in progress may be patching what the new views take for boundaries.
      RR_ASSIGN_OR_WAIT(const Turns::Turn turn, lock.TakeTurn(Turns::Kind::kShared, caller));
      lock->views.Prepare(next_);
    }
    if (std::optional<DefaultColumns> added = lock->store.ColumnsFor(*next_))
      columns_ = std::move(added);
    RR_RETURN_IF_ERROR(BuildIndexes(lock));
    RR_RETURN_IF_ERROR(FillColumns(lock));
  }
  if (request_.may_evict && !has_shrunk_) {
    RR_ASSIGN_OR_WAIT(std::ignore, Shrink(lock, caller));
    has_shrunk_ = true;
  }
  RR_ASSIGN_OR_WAIT(const Turns::Turn turn, lock.TakeTurn(Turns::Kind::kExclusive, caller));
  // Clearing the table makes an index start over.
  RR_RETURN_IF_ERROR(BuildIndexes(lock));
  if (!is_prepared()) return Waiting::ForThread();
  RR_RETURN_IF_ERROR(lock.AdmitChange());
  RR_RETURN_IF_ERROR(lock->views.Fault());
  RR_RETURN_IF_ERROR(CheckEvictions(lock, *next_));
  lock->prepared_columns = std::exchange(columns_, {});
  disk::Event event;
  *event.mutable_define() = next_->saved;
  const uint64_t number = lock.Commit(std::move(event));
  return std::max(number, lock.CommitEvictions());
}

Attempt<uint64_t> TableChange::Run(const Caller& caller) {
  if (caller.must_be_quick) return Waiting::ForThread();
  Table::Lock lock(table_);
  Attempt<uint64_t> result = Advance(lock, caller);
  if (result.waiting() == nullptr) End(lock);
  return result;
}

}  // namespace replayring
