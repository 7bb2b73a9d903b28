// N-step returns, which NStep in service.proto describes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/records/record_reader.h"
#include "server/schema/definition.h"

namespace replayring {

struct NStep {
  int64_t n = 1;
  double gamma = 0.99;
  Key reward_key = {"next", "reward"};

  bool operator==(const NStep&) const = default;
};

// The fields that such a request concerns in one view.
struct ReturnPlan {
  // The view has a schema.
  static absl::StatusOr<ReturnPlan> Create(const ViewDefinition& view, NStep request);

  // Whether a field's value is that of the last of the k records.
  bool IsLater(size_t field) const;
  // Refuses a field of the batch that stays the first record's, though its name says that it tells
  // of what follows. A learner would pair it with the return, and get wrong targets.
  absl::Status CheckMayStay(size_t field) const;
  // The keys that a batch has, given those that it asks for.
  static std::vector<Key> WithAddedKeys(std::vector<Key> keys);
  // Of the rewards that are read for one transition.
  size_t reward_bytes() const { return request.n * schema->declared.fields()[reward].bytes(); }

  NStep request;
  std::shared_ptr<const TableSchema> schema;
  // The view's, with "gamma" and "steps_to_next_obs".
  Schema sampled;
  BoundaryColumns boundaries;
  size_t reward;
};

// The returns of one batch. As a RecordReader, it pins under the table's lock and sums outside it.
class Returns {
 public:
  // For up to `transitions`. The plan must outlive it.
  Returns(const ReturnPlan& plan, int64_t transitions);

  // Returns the last record of each transition.
  std::vector<Slice> Add(RecordStore& store, std::span<const Slice> firsts);
  // The columns of the reward and of the added keys.
  absl::StatusOr<std::map<Key, Tensor>> Finish() &&;

 private:
  const ReturnPlan& plan_;
  RecordReader rewards_;
  std::vector<int64_t> steps_;
};

}  // namespace replayring
