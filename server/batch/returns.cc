#include "server/batch/returns.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "common/base/errors.h"
#include "common/base/limits.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

const Key kGamma = {"gamma"};
const Key kSteps = {"steps_to_next_obs"};

absl::Status CheckNumbers(const NStep& request) {
  if (request.n < 1 || request.n > kMaxReturnSteps) {
    return Error(Reason::kBadRequest, "n_step must be from 1 to ", kMaxReturnSteps, ", but is ",
                 request.n);
  }
  if (request.gamma >= 0 && request.gamma <= 1) return absl::OkStatus();
  return Error(Reason::kBadRequest, "gamma must be from 0 to 1, but is ", request.gamma);
}

absl::StatusOr<size_t> FindReward(const Schema& schema, const Key& key) {
  RR_RETURN_IF_ERROR(CheckKey(key));
  const std::optional<size_t> index = schema.IndexOf(key);
  if (!index) return schema.Unknown(key);
  const Field& field = schema.fields()[*index];
  if (KindOf(field.dtype) == DTypeKind::kFloat) return *index;
  return Error(Reason::kBadRequest, "key ", KeyName(key), " is ", DTypeName(field.dtype),
               ", but a discounted sum needs a floating-point reward");
}

absl::StatusOr<Schema> AddReturnKeys(const Schema& sampled) {
  for (const Key& key : {kGamma, kSteps}) {
    if (sampled.FieldsAt(key).empty()) continue;
    return Error(Reason::kBadRequest, "n_step adds the key ", KeyName(key),
                 ", which the records have already");
  }
  std::vector<Field> fields = sampled.fields();
  fields.push_back({kGamma, DType::kFloat32, {}});
  fields.push_back({kSteps, DType::kInt64, {}});
  return Schema::Create(std::move(fields), sampled.structure());
}

bool NamesWhatFollows(const std::string& name) {
  return absl::StartsWith(name, "next_") || absl::EndsWith(name, "_next");
}

bool NamesEnd(const std::string& name) {
  return name == "done" || name == "terminated" || name == "truncated";
}

// With only "terminated", a return would run on from a truncated episode into the next one.
absl::Status CheckEndsAtTruncation(const Schema& schema, const BoundaryColumns& boundaries) {
  if (boundaries.trajectory_id || boundaries.init_flag || boundaries.end_flags.size() != 1)
    return absl::OkStatus();
  const Key& flag = schema.fields()[boundaries.end_flags[0]].key;
  const Key truncated = Sibling(flag, "truncated");
  if (flag.back() != "terminated" || !schema.IndexOf(truncated)) return absl::OkStatus();
  return Error(Reason::kBadRequest, "n_step: episodes end only at key ", KeyName(flag),
               ", so a return would run on past key ", KeyName(truncated),
               "; name both in end_keys");
}

// `rewards` has steps[i] rows for transition i.
template <typename Float>
Tensor SumRewards(const Tensor& rewards, std::span<const int64_t> steps, double gamma) {
  const Tensor terms = rewards.Cast(DTypeOf<Float>()).Contiguous();
  const Shape shape = ReplaceLeading(rewards.shape(), 1, {std::ssize(steps)});
  const int64_t width = NumElements(ReplaceLeading(shape, 1, {}));
  std::vector<Float> sums;
  sums.reserve(NumElements(shape));
  for (const Float* first = terms.values<Float>().data(); const int64_t count : steps) {
    for (int64_t element = 0; element < width; ++element) {
      double sum = first[(count - 1) * width + element];
      for (int64_t i = count - 2; i >= 0; --i) sum = first[i * width + element] + gamma * sum;
      sums.push_back(static_cast<Float>(sum));
    }
    first += count * width;
  }
  return Tensor::Of<Float>(sums, shape).Cast(rewards.dtype());
}

}  // namespace

absl::StatusOr<ReturnPlan> ReturnPlan::Create(const ViewDefinition& view, NStep request) {
  RR_RETURN_IF_ERROR(CheckNumbers(request));
  if (!ServesTransitions(view.options)) {
    return Error(Reason::kBadRequest, "n_step needs a view of transitions, but this one has ",
                 view.options.episodes() ? "episodes=True" : "a slice_len");
  }
  const std::shared_ptr<const TableSchema>& schema = view.schema->table;
  const absl::StatusOr<size_t> reward = FindReward(schema->declared, request.reward_key);
  RR_RETURN_IF_ERROR(WithContext(reward.status(), "reward_key"));
  absl::StatusOr<BoundaryColumns> boundaries = FindEpisodeEnds(*schema, view.options);
  RR_RETURN_IF_ERROR(WithContext(boundaries.status(), "n_step"));
  RR_RETURN_IF_ERROR(CheckEndsAtTruncation(schema->declared, *boundaries));
  RR_ASSIGN_OR_RETURN(Schema sampled, AddReturnKeys(view.schema->sampled));
  return ReturnPlan{std::move(request), schema, std::move(sampled), *std::move(boundaries),
                    *reward};
}

bool ReturnPlan::IsLater(size_t field) const {
  const Key& key = schema->declared.fields()[field].key;
  const auto is_above = [&](const Key& next) { return StartsWith(key, next); };
  return is_above({"next"}) || std::ranges::any_of(schema->next_keys, is_above) ||
         std::ranges::count(boundaries.end_flags, field) > 0;
}

absl::Status ReturnPlan::CheckMayStay(size_t field) const {
  const Key& key = schema->declared.fields()[field].key;
  // In TorchRL's records the reward is under "next", and the flags outside it are about the start.
  const bool is_end = NamesEnd(key.back()) && key == Sibling(request.reward_key, key.back());
  if (IsLater(field) || (!is_end && std::ranges::none_of(key, NamesWhatFollows)))
    return absl::OkStatus();
  return Error(Reason::kBadRequest, "n_step: key ", KeyName(key),
               " would be that of a return's first step, and not of its last. ",
               is_end ? "Name it in end_keys" : "Name it in next_of or put it under \"next\"",
               ", or leave it out with keys");
}

std::vector<Key> ReturnPlan::WithAddedKeys(std::vector<Key> keys) {
  if (!keys.empty()) keys.insert(keys.end(), {kGamma, kSteps});
  return keys;
}

Returns::Returns(const ReturnPlan& plan, int64_t transitions)
    : plan_(plan), rewards_(plan.schema, {plan.reward}, transitions, plan.request.n) {
  steps_.reserve(transitions);
}

std::vector<Slice> Returns::Add(RecordStore& store, std::span<const Slice> firsts) {
  std::vector<Slice> slices(firsts.begin(), firsts.end());
  for (auto& [slot, records] : slices)
    records = store.streams().AtSlot(slot).PieceFrom(records.start, plan_.request.n);
  const Boundaries boundaries = ReadBoundaries(store, *plan_.schema, plan_.boundaries, slices);
  for (int64_t row = 0; auto& [slot, records] : slices) {
    const int64_t stop = row + records.size();
    records.stop = records.start + steps_.emplace_back(boundaries.NextBoundary(row, stop) - row);
    row = stop;
  }
  rewards_.Add(store, slices);
  for (auto& [slot, records] : slices) records.start = records.stop - 1;
  return slices;
}

absl::StatusOr<std::map<Key, Tensor>> Returns::Finish() && {
  RR_ASSIGN_OR_RETURN(const std::vector<Tensor> stored, std::move(rewards_).Finish());
  RR_ASSIGN_OR_RETURN(const Tensor rewards, plan_.schema->Decompress(plan_.reward, stored[0]));
  const double gamma = plan_.request.gamma;
  std::vector<float> powers(plan_.request.n + 1);
  for (size_t k = 0; k < powers.size(); ++k) powers[k] = static_cast<float>(std::pow(gamma, k));
  std::vector<float> discounts(steps_.size());
  std::ranges::transform(steps_, discounts.begin(), [&](int64_t k) { return powers[k]; });
  const auto sum = rewards.dtype() == DType::kFloat64 ? SumRewards<double> : SumRewards<float>;
  return std::map<Key, Tensor>{{plan_.request.reward_key, sum(rewards, steps_, gamma)},
                               {kGamma, Tensor::Of<float>(discounts, {std::ssize(steps_)})},
                               {kSteps, Tensor::Of<int64_t>(steps_, {std::ssize(steps_)})}};
}

}  // namespace replayring
