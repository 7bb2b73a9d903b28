#pragma once

#include "server/batch/batch.h"
#include "server/table/table.h"

namespace replayring {

// Chooses slices and pins their blocks under the lock, a large batch in steps, and builds the batch
// outside it. One that fails or has to wait has consumed nothing.
Attempt<Batch> SampleBatch(Table& table, const SampleRequest& request, const Caller& caller);

// Waits as SampleBatch would, and takes nothing. It begins the request's epoch at once.
Attempt<Done> AwaitSample(Table& table, const SampleRequest& request, const Caller& caller);

}  // namespace replayring
