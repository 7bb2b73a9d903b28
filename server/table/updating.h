#pragma once

#include <optional>

#include "server/records/patch.h"
#include "server/table/table.h"

namespace replayring {

// Refuses one that would move the ends of a view's episodes.
absl::Status CheckPatchable(const Table::Lock& lock, const Patch& patch);

// Writes wait while it is applied. Short samples go on, and see all of it or none.
Attempt<Outcomes> ApplyPatch(Table& table, const Patch& patch, const Caller& caller);

Attempt<Outcomes> UpdatePriorities(Table& table, const std::string& view, const Tensor& handles,
                                   const Tensor& priorities, const Caller& caller);

}  // namespace replayring
