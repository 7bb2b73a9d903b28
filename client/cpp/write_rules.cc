#include "client/cpp/write_rules.h"

#include <algorithm>
#include <utility>

#include "client/cpp/table_info.h"
#include "common/wire/codec.h"
#include "common/wire/table_rules.h"

namespace replayring::client {

absl::StatusOr<WriteRules> WriteRules::Create(v1::TableInfo info) {
  WriteRules rules;
  for (const auto& entry : info.options().defaults())
    rules.optional_.insert(DecodeKey(entry.key()));
  if (info.has_schema()) {
    RR_ASSIGN_OR_RETURN(rules.full_, FullSchema(info.schema(), info.options()));
  }
  rules.info_ = std::move(info);
  return rules;
}

v1::Layout WriteRules::RequiredLayout() const {
  v1::Layout required = info_.schema();
  required.clear_leaves();
  for (const v1::Layout::Leaf& leaf : info_.schema().leaves()) {
    if (!optional_.contains(DecodeKey(leaf.key()))) *required.add_leaves() = leaf;
  }
  return required;
}

bool WriteRules::KnowsKeysOf(const TensorDict& records) const {
  bool knows_all = true;
  records.Visit([&](const Key& key, const TensorDict::Value& value) {
    if (std::holds_alternative<TensorDict>(value)) return;
    if (!full_->IndexOf(key)) knows_all = false;
  });
  return knows_all;
}

absl::StatusOr<Schema> WriteRules::SchemaFor(const TensorDict& records,
                                             const Shape& leading) const {
  RR_ASSIGN_OR_RETURN(const Schema given, Schema::Of(records, leading.size()));
  for (const Field& field : given.fields()) {
    if (!full_->IndexOf(field.key)) return full_->Unknown(field.key);
  }
  std::vector<Field> fields = full_->fields();
  std::erase_if(fields, [&](const Field& field) {
    return !given.IndexOf(field.key) && optional_.contains(field.key);
  });
  return Schema::Create(std::move(fields), full_->structure());
}

absl::StatusOr<std::vector<Tensor>> WriteRules::Columns(const Schema& schema,
                                                        const TensorDict& records,
                                                        const Shape& leading) const {
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns, schema.Columns(records, leading));
  RR_RETURN_IF_ERROR(CheckRecords(schema, info_.options(), columns));
  for (const v1::ViewInfo& view : info_.views()) {
    if (view.options().has_priority_key())
      RR_RETURN_IF_ERROR(CheckRecords(schema, view.options(), columns));
  }
  return columns;
}

}  // namespace replayring::client
