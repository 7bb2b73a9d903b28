// Builds the options of a table that name keys. table.h declares these functions.

#include "client/cpp/ragged_keys.h"
#include "client/cpp/table.h"
#include "common/wire/codec.h"

namespace replayring::client {

absl::Status AddDefaults(const TensorDict& values, v1::TableOptions& options) {
  if (!values.batch_size().empty()) {
    return Error(Reason::kBadOptions, "defaults must be one record, but have the batch size ",
                 ShapeName(values.batch_size()));
  }
  RR_ASSIGN_OR_RETURN(const Schema schema, Schema::Of(values, 0));
  RR_ASSIGN_OR_RETURN(const std::vector<Tensor> columns, schema.Columns(values, {}));
  for (size_t i = 0; i < columns.size(); ++i) {
    const Field& field = schema.fields()[i];
    v1::TableOptions::Default& entry = *options.add_defaults();
    *entry.mutable_key() = EncodeKey(field.key);
    Tensor value = columns[i].Reshape(field.shape);
    if (field.ragged) {
      value = Ragged::Of(value).values;
      AddRagged(field.key, options);
    }
    entry.set_dtype(static_cast<v1::DType>(value.dtype()));
    entry.mutable_shape()->Add(value.shape().begin(), value.shape().end());
    entry.set_value(std::string(value.bytes().Flatten().view()));
  }
  return absl::OkStatus();
}

void AddRagged(const Key& key, v1::TableOptions& options) {
  if (!IsRaggedKey(options, key)) *options.add_ragged() = EncodeKey(key);
}

void AddNextOf(const Key& key, const Key& of, v1::TableOptions& options) {
  v1::TableOptions::NextOf& entry = *options.add_next_of();
  *entry.mutable_key() = EncodeKey(key);
  if (!of.empty()) *entry.mutable_of() = EncodeKey(of);
}

void AddFrameStack(const Key& key, int64_t count, int64_t axis, v1::TableOptions& options) {
  v1::TableOptions::FrameStack& entry = *options.add_frame_stack();
  *entry.mutable_key() = EncodeKey(key);
  entry.set_count(count);
  entry.set_axis(axis);
}

}  // namespace replayring::client
