#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "common/base/metered.h"
#include "server/batch/batch_plan.h"

namespace replayring {

// A batch that has been built, and is ready to be encoded.
struct Batch {
  TensorDict Records() const {
    return plan != nullptr ? plan->Assemble(columns, shape) : TensorDict({0});
  }

  // Null for the empty batch of a table without a schema.
  std::shared_ptr<const BatchPlan> plan;
  v1::Slices slices;
  BatchShape shape;
  std::vector<Tensor> columns;
  // Room for the copies that sending it takes.
  Metered reserved;
  // If the request had `max_fresh`.
  std::optional<v1::Offer> offer;
  // If the request asked for them, in place of the lists in `slices`: as in Slices.Packed.
  std::optional<Tensor> firsts;
  std::optional<Tensor> lengths;
  std::optional<Tensor> weights;
};

}  // namespace replayring
