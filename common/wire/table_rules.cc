#include "common/wire/table_rules.h"

#include <algorithm>
#include <cmath>

#include "common/base/limits.h"
#include "common/wire/codec.h"

namespace replayring {
namespace {

constexpr double kPriorityEpsilon = 1e-8;

}  // namespace

bool IsOneNumber(const Field& field) {
  return field.elements() == 1 && KindOf(field.dtype) <= DTypeKind::kFloat;
}

absl::StatusOr<std::vector<double>> PriorityWeights(const Tensor& priorities, double alpha) {
  const Tensor numbers = priorities.Cast(DType::kFloat64).Contiguous();
  std::vector<double> weights;
  weights.reserve(numbers.num_elements());
  for (const double priority : numbers.values<double>()) {
    if (!std::isfinite(priority) || priority < 0) {
      return Error(Reason::kBadRequest, "a priority must be finite and not negative, but is ",
                   priority);
    }
    weights.push_back(std::pow(priority + kPriorityEpsilon, alpha));
    if (weights.back() > kMaxWeight) {
      return Error(Reason::kBadRequest, "the priority ", priority, " is too large for an alpha of ",
                   alpha);
    }
  }
  return weights;
}

double PriorityOf(double weight, double alpha) {
  return alpha == 0 ? 1 : std::max(std::pow(weight, 1 / alpha) - kPriorityEpsilon, 0.0);
}

absl::Status CheckTextSizes(const Schema& schema, const v1::TableOptions& options,
                            const std::vector<Tensor>& columns) {
  if (!schema.has_text()) return absl::OkStatus();
  std::vector<size_t> sizes(columns[0].shape()[0], schema.record_bytes());
  for (size_t c = 0; c < columns.size(); ++c) {
    if (!IsText(columns[c].dtype())) continue;
    const std::vector<Bytes> texts = columns[c].texts();
    const int64_t per_record = schema.fields()[c].elements();
    for (size_t i = 0; i < texts.size(); ++i) sizes[i / per_record] += texts[i].size;
  }
  const size_t largest = sizes.empty() ? 0 : std::ranges::max(sizes);
  const size_t limit =
      std::min<size_t>(kMaxRecordBytes, options.has_max_bytes() ? options.max_bytes() : SIZE_MAX);
  if (largest <= limit) return absl::OkStatus();
  return Error(Reason::kTooLarge, "a record has ", largest, " bytes; the limit is ", limit);
}

absl::Status CheckRecords(const Schema& schema, const v1::TableOptions& options,
                          const std::vector<Tensor>& columns) {
  RR_RETURN_IF_ERROR(CheckTextSizes(schema, options, columns));
  const std::optional<size_t> priority = schema.IndexOf(DecodeKey(options.priority_key()));
  if (!priority || !IsOneNumber(schema.fields()[*priority])) return absl::OkStatus();
  return PriorityWeights(columns[*priority], options.priority_alpha()).status();
}

}  // namespace replayring
