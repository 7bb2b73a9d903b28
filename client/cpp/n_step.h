#pragma once

// A daemon from before n-step returns passes over that field of a request, and serves single steps.
// These checks make that an error.

#include "client/cpp/batch.h"
#include "replayring/v1/table.pb.h"

namespace replayring::client {

// A batch must have the key that n-step returns add.
absl::Status CheckNStep(const v1::SampleRequest& request, const Batch& reply);
// That key must not be one of the records' own, which a newer daemon would have refused.
absl::Status CheckStepsAreNotStored(const v1::TableInfo& info);
// Whether the request is for n-step returns, and would select such a key of the records.
bool MayGetStoredSteps(const v1::SampleRequest& request);

}  // namespace replayring::client
