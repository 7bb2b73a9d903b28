#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/tensor/tensordict.h"

namespace replayring {

// One leaf of a record.
struct Field {
  Key key;
  DType dtype;
  Shape shape;
  // A ragged one is a single element of bytes.
  std::optional<RaggedType> ragged = {};

  int64_t elements() const { return NumElements(shape); }
  // In a record; for text, without the texts themselves.
  size_t bytes() const { return elements() * ItemSize(dtype); }
  Shape ShapeUnder(const Shape& leading) const { return ReplaceLeading(shape, 0, leading); }
  // Such as "float32[3]" or "ragged int64[*]".
  std::string Type() const { return ragged ? ragged->Name() : TypeName(dtype, shape); }
  bool operator==(const Field&) const = default;
};

// The keys, dtypes and shapes of a table's records. Fields are in order of key, except that
// those which With has added come last.
class Schema {
 public:
  // `structure` has the nested nodes of one record.
  static absl::StatusOr<Schema> Create(std::vector<Field> fields, const TensorDict& structure);
  // The schema of `records`, whose first `leading` dimensions count records.
  static absl::StatusOr<Schema> Of(const TensorDict& records, size_t leading);
  // The same with more fields. The others keep their indexes.
  absl::StatusOr<Schema> With(const std::vector<Field>& added) const;

  const std::vector<Field>& fields() const { return fields_; }
  const TensorDict& structure() const { return structure_; }
  size_t record_bytes() const { return record_bytes_; }
  bool has_text() const;

  std::optional<size_t> IndexOf(const Key& key) const;
  // The field with this key, or the fields below it.
  std::span<const size_t> FieldsAt(const Key& key) const;
  // In order.
  std::vector<Key> keys() const;

  // An error that names the first field in which `other` differs. Nodes do not count, so that a
  // plain nested dict and a TensorDict hold the same record.
  absl::Status CheckSame(const Schema& other) const;

  // The leaves of `records` in the order of the fields. Each must have the shape `leading`, then
  // the field's. The result has one dimension in place of `leading`.
  absl::StatusOr<std::vector<Tensor>> Columns(const TensorDict& records,
                                              const Shape& leading) const;
  // The same for one leaf.
  absl::StatusOr<Tensor> Column(size_t index, const Tensor& leaf, const Shape& leading) const;

  // Cuts `data` into a tensor of `rows` rows for each of these fields, with nothing left over.
  absl::StatusOr<std::vector<Tensor>> Split(const Rope& data, int64_t rows,
                                            std::span<const size_t> fields) const;
  // 0, 1, 2 and so on.
  std::vector<size_t> AllFields() const;

  // An error for a key that is no field, which lists those that are.
  absl::Status Unknown(const Key& key) const;

 private:
  Schema() = default;

  std::vector<size_t>::const_iterator FirstFrom(const Key& key) const;

  std::vector<Field> fields_;
  // Their indexes, in order of key.
  std::vector<size_t> by_key_;
  TensorDict structure_;
  size_t record_bytes_ = 0;
};

}  // namespace replayring
