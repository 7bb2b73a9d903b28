#include "client/cpp/n_step.h"

#include <algorithm>

namespace replayring::client {
namespace {

constexpr char kStepsName[] = "steps_to_next_obs";

bool IsStepsKey(const v1::Key& key) { return key.path_size() == 1 && key.path(0) == kStepsName; }

absl::Status NStepWasIgnored() {
  return absl::UnimplementedError(
      "the daemon is too old for n_step, and has sent single steps; upgrade it");
}

}  // namespace

absl::Status CheckNStep(const v1::SampleRequest& request, const Batch& reply) {
  const bool is_sound = !request.has_n_step() || reply.slices.empty() ||
                        reply.data.FindTensor({kStepsName}) != nullptr;
  return is_sound ? absl::OkStatus() : NStepWasIgnored();
}

absl::Status CheckStepsAreNotStored(const v1::TableInfo& info) {
  const bool is_stored =
      std::ranges::any_of(info.schema().leaves(), IsStepsKey, &v1::Layout::Leaf::key) ||
      std::ranges::any_of(info.options().defaults(), IsStepsKey, &v1::TableOptions::Default::key);
  return is_stored ? NStepWasIgnored() : absl::OkStatus();
}

bool MayGetStoredSteps(const v1::SampleRequest& request) {
  return request.has_n_step() &&
         (request.keys().empty() || std::ranges::any_of(request.keys(), IsStepsKey));
}

}  // namespace replayring::client
