#include "common/tensor/schema.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/base/limits.h"

namespace replayring {
namespace {

// The leaves as a table stores them: non-tensor data becomes a JSON value in each record.
std::vector<std::pair<Key, Tensor>> StoredLeaves(const TensorDict& records, const Shape& leading) {
  std::vector<std::pair<Key, Tensor>> leaves;
  records.Visit([&](const Key& key, const TensorDict::Value& value) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) leaves.emplace_back(key, *tensor);
    if (const auto* data = std::get_if<NonTensor>(&value)) {
      const std::vector<Bytes> copies(NumElements(leading), Bytes::Own(data->json));
      leaves.emplace_back(key, Tensor::OfText(copies, leading, DType::kJson));
    }
  });
  return leaves;
}

// `got` has the `leading` dimensions in its shape.
absl::Status Mismatch(Field expected, const Shape& leading, const Field& got) {
  const auto describe = [](const Field& field) {
    return field.ragged && !field.shape.empty()
               ? absl::StrCat(ShapeName(field.shape), " of ", field.Type())
               : field.Type();
  };
  expected.shape = expected.ShapeUnder(leading);
  return Error(Reason::kSchemaMismatch, "key ", KeyName(expected.key), ": expected ",
               describe(expected), ", got ", describe(got));
}

absl::Status Missing(const Field& field) {
  return Error(Reason::kSchemaMismatch, "key ", KeyName(field.key), " is missing: expected ",
               field.Type());
}

absl::Status RecordTooLarge(size_t bytes) {
  return Error(Reason::kTooLarge, "a record has at least ", bytes, " bytes; the limit is ",
               kMaxRecordBytes);
}

absl::Status CheckField(const Field& field) {
  RR_RETURN_IF_ERROR(CheckKey(field.key));
  if (field.shape.size() > kMaxRank) {
    return Error(Reason::kTooLarge, "key ", KeyName(field.key), " has ", field.shape.size(),
                 " dimensions; the limit is ", kMaxRank);
  }
  if (field.ragged) {
    RR_RETURN_IF_ERROR(WithContext(field.ragged->Check(), "key " + KeyName(field.key)));
    if (field.dtype != DType::kBytes || !field.shape.empty()) {
      return Error(Reason::kBadRequest, "key ", KeyName(field.key),
                   " is ragged, so a record has one element of bytes, not ",
                   TypeName(field.dtype, field.shape));
    }
  }
  // Its shape must stay valid under the dimensions of any batch.
  return WithContext(CheckShape(field.ShapeUnder({kMaxRecordsPerCall})),
                     "key " + KeyName(field.key));
}

}  // namespace

absl::StatusOr<Schema> Schema::Create(std::vector<Field> fields, const TensorDict& structure) {
  if (fields.empty()) return Error(Reason::kBadRequest, "a record needs at least one leaf");
  if (fields.size() > kMaxLeaves) {
    return Error(Reason::kTooLarge, "a record has ", fields.size(), " leaves; the limit is ",
                 kMaxLeaves);
  }
  if (!structure.batch_size().empty()) {
    return Error(Reason::kBadRequest, "a schema describes one record, but has the batch size ",
                 ShapeName(structure.batch_size()));
  }
  Schema schema;
  std::ranges::sort(fields, {}, &Field::key);
  // A batch of no records shows, without any bytes, whether leaves and nodes fit together.
  TensorDict probe = structure.MapLeading(0, {0}, [](const Tensor& tensor) { return tensor; });
  for (const Field& field : fields) {
    RR_RETURN_IF_ERROR(CheckField(field));
    if (probe.Find(field.key) != nullptr) {
      return Error(Reason::kBadRequest, "key ", KeyName(field.key), " appears twice");
    }
    RR_RETURN_IF_ERROR(probe.Set(field.key, Tensor(field.dtype, field.ShapeUnder({0}), {})));
    schema.record_bytes_ += field.bytes();
    if (schema.record_bytes_ > kMaxRecordBytes) return RecordTooLarge(schema.record_bytes_);
  }
  schema.fields_ = std::move(fields);
  schema.by_key_ = schema.AllFields();
  RR_ASSIGN_OR_RETURN(schema.structure_, structure.Empty({.recurse = true, .device = ""}));
  return schema;
}

absl::StatusOr<Schema> Schema::Of(const TensorDict& records, size_t leading) {
  std::vector<Field> fields;
  for (const auto& [key, leaf] : StoredLeaves(records, Shape(leading, 1))) {
    if (leaf.shape().size() < leading) {
      return Error(Reason::kBadRequest, "key ", KeyName(key), " has the shape ",
                   ShapeName(leaf.shape()), ", with no dimension that counts records");
    }
    fields.push_back(
        {key, leaf.dtype(), ReplaceLeading(leaf.shape(), leading, {}), leaf.ragged_type()});
  }
  TensorDict structure;
  absl::Status status;
  records.Visit([&](const Key& key, const TensorDict::Value& value) {
    const auto* node = std::get_if<TensorDict>(&value);
    if (node == nullptr) return;
    const size_t dropped = std::min(leading, node->batch_size().size());
    const auto same = [](const Tensor& tensor) { return tensor; };
    status.Update(structure.Set(key, node->Empty()->MapLeading(dropped, {}, same)));
  });
  RR_RETURN_IF_ERROR(status);
  return Create(std::move(fields), structure);
}

absl::StatusOr<Schema> Schema::With(const std::vector<Field>& added) const {
  std::vector<Field> fields = fields_;
  fields.insert(fields.end(), added.begin(), added.end());
  RR_ASSIGN_OR_RETURN(Schema schema, Create(fields, structure_));
  schema.fields_ = std::move(fields);
  std::ranges::sort(schema.by_key_, {},
                    [&](size_t i) -> const Key& { return schema.fields_[i].key; });
  return schema;
}

bool Schema::has_text() const {
  return std::ranges::any_of(fields_, [](const Field& field) { return IsText(field.dtype); });
}

std::vector<size_t>::const_iterator Schema::FirstFrom(const Key& key) const {
  return std::ranges::lower_bound(by_key_, key, {},
                                  [&](size_t i) -> const Key& { return fields_[i].key; });
}

std::optional<size_t> Schema::IndexOf(const Key& key) const {
  const auto place = FirstFrom(key);
  if (place == by_key_.end() || fields_[*place].key != key) return std::nullopt;
  return *place;
}

std::span<const size_t> Schema::FieldsAt(const Key& key) const {
  const auto first = FirstFrom(key);
  return {first, std::find_if(first, by_key_.end(),
                              [&](size_t i) { return !StartsWith(fields_[i].key, key); })};
}

std::vector<Key> Schema::keys() const {
  std::vector<Key> keys;
  keys.reserve(fields_.size());
  for (const size_t index : by_key_) keys.push_back(fields_[index].key);
  return keys;
}

absl::Status Schema::Unknown(const Key& key) const {
  return Error(Reason::kSchemaMismatch, "key ", KeyName(key), " is not in the schema, which has ",
               KeyList(keys()));
}

absl::Status Schema::CheckSame(const Schema& other) const {
  for (const Field& field : other.fields_) {
    const std::optional<size_t> index = IndexOf(field.key);
    if (!index) return Unknown(field.key);
    if (fields_[*index] != field) return Mismatch(fields_[*index], {}, field);
  }
  for (const Field& field : fields_) {
    if (!other.IndexOf(field.key)) return Missing(field);
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Schema::Column(size_t index, const Tensor& leaf,
                                      const Shape& leading) const {
  const Field& field = fields_[index];
  // A flag may come as [] or as [1].
  const bool is_flag =
      field.dtype == DType::kBool && field.shape.size() <= 1 && field.elements() == 1;
  const bool fits =
      leaf.shape() == field.ShapeUnder(leading) ||
      (is_flag && (leaf.shape() == leading || leaf.shape() == ReplaceLeading({1}, 0, leading)));
  if (leaf.dtype() != field.dtype || leaf.ragged_type() != field.ragged || !fits) {
    return Mismatch(field, leading, {field.key, leaf.dtype(), leaf.shape(), leaf.ragged_type()});
  }
  return leaf.Reshape(field.ShapeUnder({NumElements(leading)}));
}

std::vector<size_t> Schema::AllFields() const {
  std::vector<size_t> all(fields_.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

absl::StatusOr<std::vector<Tensor>> Schema::Split(const Rope& data, int64_t rows,
                                                  std::span<const size_t> fields) const {
  std::vector<Tensor> columns;
  columns.reserve(fields.size());
  size_t offset = 0;
  for (const size_t index : fields) {
    const Field& field = fields_[index];
    size_t size = rows * field.bytes();
    if (IsText(field.dtype) || size > data.size() - offset) {
      const absl::StatusOr<size_t> measured = MeasureElements(
          field.dtype, rows * field.elements(), data.Slice(offset, data.size() - offset));
      if (!measured.ok()) return WithContext(measured.status(), "key " + KeyName(field.key));
      size = *measured;
    }
    columns.emplace_back(field.dtype, field.ShapeUnder({rows}), data.Slice(offset, size));
    offset += size;
    if (!field.ragged) continue;
    absl::StatusOr<Tensor> ragged = columns.back().AsRagged(*field.ragged);
    if (!ragged.ok()) return WithContext(ragged.status(), "key " + KeyName(field.key));
    columns.back() = *std::move(ragged);
  }
  if (offset == data.size()) return columns;
  return Error(Reason::kBadRequest, rows, " records need ", offset, " bytes, but there are ",
               data.size());
}

absl::StatusOr<std::vector<Tensor>> Schema::Columns(const TensorDict& records,
                                                    const Shape& leading) const {
  std::vector<Tensor> columns(fields_.size(), Tensor(DType::kBool, {0}, {}));
  auto next = by_key_.begin();
  // Both are in order of key, so the first that differs is extra or shows a missing one.
  for (const auto& [key, leaf] : StoredLeaves(records, leading)) {
    if (next == by_key_.end() || fields_[*next].key != key) {
      return IndexOf(key) ? Missing(fields_[*next]) : Unknown(key);
    }
    RR_ASSIGN_OR_RETURN(columns[*next], Column(*next, leaf, leading));
    ++next;
  }
  if (next != by_key_.end()) return Missing(fields_[*next]);
  return columns;
}

}  // namespace replayring
