#include "server/table/updating.h"

#include <cstddef>
#include <utility>
#include <vector>

#include "common/base/limits.h"
#include "common/wire/table_rules.h"

namespace replayring {

Attempt<Outcomes> ApplyPatch(Table& table, const Patch& patch, const Caller& caller) {
  Table::Lock lock(table);
  RR_ASSIGN_OR_WAIT(const Turns::Turn turn, lock.TakeTurn(Turns::Kind::kExclusive, caller));
  RR_RETURN_IF_ERROR(lock.retired());
  RR_ASSIGN_OR_RETURN(Outcomes outcomes, patch.ApplyTo(lock->store, lock));
  if (table.options().has_max_bytes()) {
    // Longer values may have taken the table past that limit. A write of no rows evicts for it.
    disk::Event event;
    event.mutable_write();
    lock.Commit(std::move(event));
  }
  return outcomes;
}

Attempt<Outcomes> UpdatePriorities(Table& table, const Tensor& handles, const Tensor& priorities,
                                   const Caller& caller) {
  // Of finding a record and summing up the tree above it, as StepLock counts it.
  constexpr size_t kCostOfWeight = 2;
  if (caller.MustMoveFor(handles.num_elements() * kCostOfWeight * 512)) return Waiting::ForThread();
  if (table.options().fallback() != v1::FALLBACK_PRIORITY) {
    return Error(Reason::kBadRequest, "table ", Quote(table.name()),
                 " has no priorities: it needs fallback=\"priority\"");
  }
  RR_ASSIGN_OR_RETURN(const std::vector<Handle> records, ReadHandles(handles));
  if (priorities.dtype() != DType::kFloat64 || priorities.shape() != Shape{std::ssize(records)}) {
    return Error(Reason::kBadRequest, "priorities must be float64[", records.size(), "], not ",
                 TypeName(priorities.dtype(), priorities.shape()));
  }
  RR_ASSIGN_OR_RETURN(const std::vector<double> weights,
                      PriorityWeights(priorities, table.options().priority_alpha()));
  Outcomes outcomes(records.size(), kSkipped);
  Table::Lock lock(table);
  RR_RETURN_IF_ERROR(lock.retired());
  for (size_t i = 0; i < records.size(); ++i, lock.Spend(kCostOfWeight)) {
    const auto [stream_id, position] = records[i];
    if (const Stream* stream = Resolve(lock->store, records[i])) {
      lock->view.SetWeight(stream->slot, position, weights[i]);
      outcomes[i] = kApplied;
    } else if (stream_id >> kShardShift != table.environment().shard_index && position >= 0) {
      lock->view.NoteWeight(weights[i]);
    }
  }
  return outcomes;
}

}  // namespace replayring
