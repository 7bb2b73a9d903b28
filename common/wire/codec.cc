#include "common/wire/codec.h"

#include <algorithm>
#include <utility>

#include "common/base/limits.h"
#include "common/wire/envelope.h"

namespace replayring {
namespace {

// A record's rank, under the two dimensions of a batch.
constexpr size_t kMaxWireRank = kMaxRank + 2;

absl::StatusOr<Shape> DecodeShape(const google::protobuf::RepeatedField<int64_t>& sizes) {
  if (static_cast<size_t>(sizes.size()) > kMaxWireRank) {
    return Error(Reason::kTooLarge, "a shape has ", sizes.size(), " dimensions; the limit is ",
                 kMaxRank, " in a record");
  }
  Shape shape(sizes.begin(), sizes.end());
  RR_RETURN_IF_ERROR(CheckShape(shape));
  return shape;
}

absl::StatusOr<DType> DecodeDType(v1::DType dtype) {
  if (dtype == v1::D_TYPE_UNSPECIFIED || !v1::DType_IsValid(dtype)) {
    return Error(Reason::kBadRequest, "dtype ", static_cast<int>(dtype), " is unknown");
  }
  return static_cast<DType>(dtype);
}

template <typename Message>
void EncodeType(DType dtype, const Shape& shape, Message& message) {
  message.set_dtype(static_cast<v1::DType>(dtype));
  message.mutable_shape()->Add(shape.begin(), shape.end());
}

absl::StatusOr<std::optional<RaggedType>> DecodeRagged(const v1::Tensor& message) {
  if (!message.has_ragged()) return std::nullopt;
  RR_ASSIGN_OR_RETURN(const DType dtype, DecodeDType(message.ragged().dtype()));
  RR_ASSIGN_OR_RETURN(Shape shape, DecodeShape(message.ragged().shape()));
  return RaggedType{dtype, std::move(shape)};
}

void EncodeNode(const Key& key, const TensorDict& node, v1::Layout& layout) {
  v1::Layout::Node& message = *layout.add_nodes();
  *message.mutable_key() = EncodeKey(key);
  message.mutable_batch_size()->Add(node.batch_size().begin(), node.batch_size().end());
  message.mutable_names()->Add(node.names().begin(), node.names().end());
  message.set_device(node.device());
}

absl::StatusOr<TensorDict> DecodeNode(const v1::Layout::Node& message) {
  EmptyOptions options{.device = message.device()};
  RR_ASSIGN_OR_RETURN(options.batch_size, DecodeShape(message.batch_size()));
  if (!message.device().empty()) RR_RETURN_IF_ERROR(CheckName("device", message.device()));
  for (const std::string& name : message.names()) {
    if (!name.empty()) RR_RETURN_IF_ERROR(CheckName("dimension name", name));
  }
  if (!message.names().empty())
    options.names.emplace(message.names().begin(), message.names().end());
  return TensorDict().Empty(options);
}

absl::Status SetOnce(TensorDict& tensordict, const v1::Key& message,
                     absl::StatusOr<TensorDict::Value> value) {
  const Key key = DecodeKey(message);
  RR_RETURN_IF_ERROR(CheckKey(key));
  if (!value.ok()) return WithContext(value.status(), "key " + KeyName(key));
  if (tensordict.Find(key) != nullptr) {
    return Error(Reason::kBadRequest, "key ", KeyName(key), " appears twice");
  }
  return tensordict.Set(key, *std::move(value));
}

absl::StatusOr<TensorDict> DecodeNodes(const v1::Layout& layout) {
  // The root is a node too.
  const int most =
      std::max({layout.leaves_size(), layout.nodes_size() - 1, layout.non_tensors_size()});
  if (static_cast<size_t>(most) > kMaxLeaves) {
    return Error(Reason::kTooLarge, "a TensorDict has ", most, " leaves or nodes; the limit is ",
                 kMaxLeaves);
  }
  std::vector<const v1::Layout::Node*> parents_first;
  for (const v1::Layout::Node& node : layout.nodes()) parents_first.push_back(&node);
  std::ranges::sort(parents_first, {}, [](const auto* n) { return n->key().path_size(); });

  TensorDict root;
  for (const v1::Layout::Node* node : parents_first) {
    if (node == parents_first.front() && node->key().path().empty()) {
      RR_ASSIGN_OR_RETURN(root, DecodeNode(*node));
    } else {
      RR_RETURN_IF_ERROR(SetOnce(root, node->key(), DecodeNode(*node)));
    }
  }
  return root;
}

}  // namespace

Key DecodeKey(const v1::Key& key) { return {key.path().begin(), key.path().end()}; }

v1::Key EncodeKey(const Key& key) {
  v1::Key message;
  message.mutable_path()->Add(key.begin(), key.end());
  return message;
}

void EncodeTensor(const Tensor& tensor, v1::Tensor& message, Rope& data) {
  const RaggedType* ragged = tensor.ragged();
  const size_t before_values = ragged != nullptr ? tensor.num_elements() * sizeof(uint32_t) : 0;
  data.Append(PaddingAfter(data.size() + before_values));
  EncodeType(tensor.dtype(), tensor.shape(), message);
  if (ragged != nullptr) EncodeType(ragged->dtype, ragged->shape, *message.mutable_ragged());
  message.set_offset(data.size());
  message.set_size(tensor.bytes().size());
  data.Append(tensor.bytes());
}

absl::StatusOr<Tensor> DecodeTensor(const v1::Tensor& message, const Rope& data) {
  RR_ASSIGN_OR_RETURN(const DType dtype, DecodeDType(message.dtype()));
  RR_ASSIGN_OR_RETURN(Shape shape, DecodeShape(message.shape()));
  if (message.offset() > data.size() || message.size() > data.size() - message.offset()) {
    return Error(Reason::kBadRequest, message.size(), " bytes at offset ", message.offset(),
                 " lie outside the ", data.size(), " bytes of data");
  }
  RR_ASSIGN_OR_RETURN(const std::optional<RaggedType> ragged, DecodeRagged(message));
  absl::StatusOr<Tensor> tensor =
      Tensor::Create(dtype, std::move(shape), data.Slice(message.offset(), message.size()));
  return ragged && tensor.ok() ? tensor->AsRagged(*ragged) : std::move(tensor);
}

void EncodeTensorDict(const TensorDict& tensordict, v1::Layout& layout, Rope& data) {
  EncodeNode({}, tensordict, layout);
  tensordict.Visit([&](const Key& key, const TensorDict::Value& value) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) {
      v1::Layout::Leaf& leaf = *layout.add_leaves();
      *leaf.mutable_key() = EncodeKey(key);
      EncodeTensor(*tensor, *leaf.mutable_tensor(), data);
    } else if (const auto* node = std::get_if<TensorDict>(&value)) {
      EncodeNode(key, *node, layout);
    } else {
      v1::Layout::NonTensor& entry = *layout.add_non_tensors();
      *entry.mutable_key() = EncodeKey(key);
      entry.set_json(std::get<NonTensor>(value).json);
    }
  });
}

absl::StatusOr<TensorDict> DecodeTensorDict(const v1::Layout& layout, const Rope& data) {
  RR_ASSIGN_OR_RETURN(TensorDict root, DecodeNodes(layout));
  size_t total = 0;
  for (const v1::Layout::Leaf& leaf : layout.leaves()) {
    RR_RETURN_IF_ERROR(SetOnce(root, leaf.key(), DecodeTensor(leaf.tensor(), data)));
    // Otherwise leaves that share their bytes could make a small message stand for a huge one.
    total += leaf.tensor().size();
    if (total > data.size()) return Error(Reason::kBadRequest, "leaves overlap in the data");
  }
  for (const v1::Layout::NonTensor& entry : layout.non_tensors()) {
    RR_RETURN_IF_ERROR(SetOnce(root, entry.key(), TensorDict::Value(NonTensor{entry.json()})));
  }
  return root;
}

v1::Layout EncodeSchema(const Schema& schema) {
  v1::Layout layout;
  Rope no_data;
  EncodeTensorDict(schema.structure(), layout, no_data);
  for (const Field& field : schema.fields()) {
    v1::Layout::Leaf& leaf = *layout.add_leaves();
    *leaf.mutable_key() = EncodeKey(field.key);
    EncodeType(field.dtype, field.shape, *leaf.mutable_tensor());
    if (field.ragged)
      EncodeType(field.ragged->dtype, field.ragged->shape,
                 *leaf.mutable_tensor()->mutable_ragged());
  }
  return layout;
}

absl::StatusOr<Schema> DecodeSchema(const v1::Layout& layout) {
  if (!layout.non_tensors().empty()) {
    return Error(Reason::kBadRequest, "a schema lists non-tensor data as leaves of dtype JSON");
  }
  RR_ASSIGN_OR_RETURN(const TensorDict structure, DecodeNodes(layout));
  std::vector<Field> fields;
  for (const v1::Layout::Leaf& leaf : layout.leaves()) {
    Key key = DecodeKey(leaf.key());
    RR_RETURN_IF_ERROR(CheckKey(key));
    const absl::StatusOr<DType> dtype = DecodeDType(leaf.tensor().dtype());
    absl::StatusOr<Shape> shape = DecodeShape(leaf.tensor().shape());
    absl::StatusOr<std::optional<RaggedType>> ragged = DecodeRagged(leaf.tensor());
    for (const absl::Status& status : {dtype.status(), shape.status(), ragged.status()}) {
      if (!status.ok()) return WithContext(status, "key " + KeyName(key));
    }
    fields.push_back({std::move(key), *dtype, *std::move(shape), *std::move(ragged)});
  }
  return Schema::Create(std::move(fields), structure);
}

}  // namespace replayring
