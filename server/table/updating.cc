#include "server/table/updating.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "common/base/limits.h"
#include "common/wire/table_rules.h"

namespace replayring {
namespace {

// Of finding a record and summing up the tree above it, as StepLock counts it.
constexpr size_t kCostOfWeight = 2;

absl::Status CheckNoBoundaries(const Patch& patch, const Definition& table) {
  for (const auto& view : table.views) {
    for (const size_t field : patch.fields()) {
      if (!view->schema->boundaries.Contains(field)) continue;
      return InView(view->name, Error(Reason::kBadRequest, "key ",
                                      KeyName(table.schema->stored.fields()[field].key),
                                      " is a boundary key, which cannot be patched"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const ViewDefinition>> FindPriorities(Table& table,
                                                                     const std::string& name) {
  const Table::Lock lock(table);
  RR_RETURN_IF_ERROR(lock.retired());
  RR_ASSIGN_OR_RETURN(const View* view, lock->FindView(name));
  if (view->definition()->has_priorities()) return view->definition();
  return Error(Reason::kBadRequest,
               IsDefaultView(name) ? "table " + Quote(table.name()) : "view " + Quote(name),
               " has no priorities: it needs fallback=\"priority\"");
}

// Returns nothing if the view is altered or dropped before it has them all.
std::optional<Outcomes> SetWeights(Table& table,
                                   const std::shared_ptr<const ViewDefinition>& definition,
                                   const std::vector<Handle>& records,
                                   const std::vector<double>& weights) {
  constexpr size_t kPerStep = StepLock::kStepCost / kCostOfWeight;
  Outcomes outcomes(records.size(), kSkipped);
  Table::Lock lock(table);
  for (size_t first = 0; first < records.size(); first += kPerStep) {
    if (first > 0) lock.Spend(StepLock::kStepCost);
    View* view = lock->views.Find(definition->name);
    if (view == nullptr || view->definition() != definition) return std::nullopt;
    std::vector<NewWeight> held;
    held.reserve(std::min(kPerStep, records.size()));
    for (size_t i = first; i < std::min(first + kPerStep, records.size()); ++i) {
      const auto [stream_id, position] = records[i];
      if (const Stream* stream = Resolve(lock->store, records[i])) {
        held.push_back({stream->slot, position, weights[i]});
        outcomes[i] = kApplied;
      } else if (stream_id >> kShardShift != table.environment().shard_index && position >= 0) {
        view->NoteWeight(weights[i]);
      }
    }
    view->SetWeights(std::move(held));
  }
  return outcomes;
}

}  // namespace

absl::Status CheckPatchable(const Table::Lock& lock, const Patch& patch) {
  RR_RETURN_IF_ERROR(CheckNoBoundaries(patch, *lock->definition()));
  const auto& next = lock->views.next();
  return next != nullptr ? CheckNoBoundaries(patch, *next) : absl::OkStatus();
}

Attempt<Outcomes> ApplyPatch(Table& table, const Patch& patch, const Caller& caller) {
  Table::Lock lock(table);
  RR_ASSIGN_OR_WAIT(const Turns::Turn turn, lock.TakeTurn(Turns::Kind::kExclusive, caller));
  RR_RETURN_IF_ERROR(lock.retired());
  RR_RETURN_IF_ERROR(CheckPatchable(lock, patch));
  RR_ASSIGN_OR_RETURN(Outcomes outcomes, patch.ApplyTo(lock->store, lock));
  // Longer values may have taken the table past that limit.
  if (lock->store.options().has_max_bytes()) lock.CommitEvictions();
  return outcomes;
}

Attempt<Outcomes> UpdatePriorities(Table& table, const std::string& view, const Tensor& handles,
                                   const Tensor& priorities, const Caller& caller) {
  if (caller.MustMoveFor(handles.num_elements() * kCostOfWeight * 512)) return Waiting::ForThread();
  RR_ASSIGN_OR_RETURN(const std::vector<Handle> records, ReadHandles(handles));
  if (priorities.dtype() != DType::kFloat64 || priorities.shape() != Shape{std::ssize(records)}) {
    return Error(Reason::kBadRequest, "priorities must be float64[", records.size(), "], not ",
                 TypeName(priorities.dtype(), priorities.shape()));
  }
  while (true) {
    RR_ASSIGN_OR_RETURN(const auto definition, FindPriorities(table, view));
    RR_ASSIGN_OR_RETURN(const std::vector<double> weights,
                        PriorityWeights(priorities, definition->options.priority_alpha()));
    if (std::optional<Outcomes> outcomes = SetWeights(table, definition, records, weights))
      return *std::move(outcomes);
  }
}

}  // namespace replayring
