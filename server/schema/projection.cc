#include "server/schema/projection.h"

#include <algorithm>
#include <numeric>

#include "common/base/limits.h"

namespace replayring {
namespace {

TensorDict NodesAround(const TensorDict& structure, const std::vector<Key>& keys) {
  TensorDict kept = *structure.Empty();
  structure.Visit([&](const Key& node, const TensorDict::Value& value) {
    const auto related = [&](const Key& key) {
      return StartsWith(key, node) || StartsWith(node, key);
    };
    if (std::ranges::any_of(keys, related)) {
      RR_CHECK(kept.Set(node, *std::get<TensorDict>(value).Empty()).ok());
    }
  });
  return kept;
}

}  // namespace

absl::StatusOr<Projection> Projection::Create(const Schema& schema, const std::vector<Key>& keys) {
  const std::vector<Field>& fields = schema.fields();
  Projection projection(schema);
  std::vector<bool> chosen(fields.size(), keys.empty());
  for (const Key& key : keys) {
    RR_RETURN_IF_ERROR(CheckKey(key));
    const std::span<const size_t> found = schema.FieldsAt(key);
    if (found.empty() && schema.structure().Find(key) == nullptr) return schema.Unknown(key);
    for (const size_t index : found) chosen[index] = true;
  }
  for (size_t i = 0; i < fields.size(); ++i) {
    if (chosen[i]) projection.fields_.push_back(i);
  }
  projection.structure_ = keys.empty() ? schema.structure() : NodesAround(schema.structure(), keys);
  return projection;
}

absl::Status Projection::CheckSize(int64_t records) const {
  if (records > kMaxRecordsPerCall) {
    return Error(Reason::kTooLarge, "the reply would have ", records, " records; the limit is ",
                 kMaxRecordsPerCall);
  }
  size_t record_bytes = 0;
  for (const size_t index : fields_) record_bytes += schema_->fields()[index].bytes();
  return CheckBatchBytes("the reply", record_bytes * records);
}

absl::Status Projection::RefuseRagged() const {
  for (const size_t index : fields_) {
    if (!schema_->fields()[index].ragged) continue;
    return Error(Reason::kBadRequest, "key ", KeyName(schema_->fields()[index].key),
                 " is ragged, which needs a client of version 0.2 or later, or accepts_ragged in "
                 "the request; `keys` can leave it out");
  }
  return absl::OkStatus();
}

TensorDict Projection::Assemble(std::vector<Tensor> columns, const Shape& leading) const {
  TensorDict records = structure_.MapLeading(0, leading, [](const Tensor& leaf) { return leaf; });
  for (size_t i = 0; i < fields_.size(); ++i) {
    const Field& field = schema_->fields()[fields_[i]];
    // Only a forged data folder has elements that are not whole rows.
    if (field.ragged) columns[i] = columns[i].AsRagged(*field.ragged).value_or(columns[i]);
    const bool is_compressed = columns[i].dtype() != field.dtype;
    RR_CHECK(
        records
            .Set(field.key,
                 std::move(columns[i]).Reshape(is_compressed ? leading : field.ShapeUnder(leading)))
            .ok());
  }
  return records;
}

}  // namespace replayring
