#include "tests/scenarios/peer_data.h"

#include <google/protobuf/util/json_util.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

namespace replayring::client {
namespace {

Tensor Pattern(DType dtype, int64_t width, size_t salt) {
  std::string bytes(2 * width * ItemSize(dtype), 0);
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<char>((i * 37 + salt) % (dtype == DType::kBool ? 2 : 251));
  return {dtype, {2, width}, Bytes::Own(std::move(bytes))};
}

template <typename T>
Json ListOf(const Tensor* tensor) {
  if (tensor == nullptr) return Json::array();
  return std::vector(tensor->values<T>().begin(), tensor->values<T>().end());
}

}  // namespace

absl::StatusOr<TensorDict> Steps(int64_t first, const Shape& shape, bool has_extra) {
  std::vector<int64_t> values(NumElements(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = first + i % shape.back();
  TensorDict records(shape);
  RR_RETURN_IF_ERROR(records.Set({"value"}, Tensor::Of<int64_t>(values, shape)));
  RR_RETURN_IF_ERROR(records.Set({"next", "done"}, Tensor::Full(DType::kBool, shape, false)));
  if (has_extra) RR_RETURN_IF_ERROR(records.Set({"extra"}, records.At({"value"})));
  return records;
}

absl::StatusOr<TensorDict> Patterns(size_t salt, const std::vector<std::string>& texts) {
  TensorDict records({2});
  RR_RETURN_IF_ERROR(records.Set({"größe"}, Pattern(DType::kUint8, 5 << 20, salt)));
  for (int number = v1::DType_MIN + 1; number <= v1::DType_MAX; ++number) {
    const auto dtype = static_cast<DType>(number);
    RR_RETURN_IF_ERROR(records.Set(
        {"of", std::string(DTypeName(dtype))},
        IsText(dtype) ? Tensor::OfText(texts, {2, 3}, dtype) : Pattern(dtype, 3, salt)));
  }
  return records;
}

v1::TableOptions OptionsOf(Json options) {
  if (options.contains("fallback") && !options["fallback"].is_null())
    options["fallback"] =
        "FALLBACK_" + absl::AsciiStrToUpper(options["fallback"].get<std::string>());
  const auto key_of = [](const Json& name) { return Json{{"path", Json::array({name})}}; };
  if (options.value("when_full", Json()) == "block") options["when_full"] = "WHEN_FULL_BLOCK";
  if (options.contains("version_key")) options["version_key"] = key_of(options["version_key"]);
  if (options.contains("ragged")) {
    for (Json& key : options["ragged"]) key = key_of(key);
  }
  v1::TableOptions parsed;
  RR_CHECK(google::protobuf::util::JsonStringToMessage(options.dump(), &parsed).ok());
  return parsed;
}

Tensor HandlesOf(const Json& pairs) {
  std::vector<int64_t> numbers;
  for (const Json& pair : pairs) numbers.insert(numbers.end(), {pair[0], pair[1]});
  return Tensor::Of<int64_t>(numbers, {std::ssize(pairs), 2});
}

absl::StatusOr<TensorDict> RecordsOf(const Json& leaves) {
  TensorDict records({leaves[0]["shape"][0].get<int64_t>()});
  for (const Json& leaf : leaves) {
    v1::DType dtype{};
    std::string data;
    RR_CHECK(v1::DType_Parse("D_TYPE_" + absl::AsciiStrToUpper(leaf["dtype"].get<std::string>()),
                             &dtype));
    RR_CHECK(absl::Base64Unescape(leaf["data"].get<std::string>(), &data));
    const std::vector<int64_t> shape = leaf["shape"];
    Tensor values(static_cast<DType>(dtype), Shape(shape.begin(), shape.end()),
                  Bytes::Own(std::move(data)));
    if (leaf.contains("offsets")) {
      const Ragged ragged{values, leaf["offsets"].get<std::vector<int64_t>>()};
      std::vector<Tensor> elements;
      elements.reserve(ragged.size());
      for (int64_t i = 0; i < ragged.size(); ++i) elements.push_back(ragged[i]);
      RR_ASSIGN_OR_RETURN(values, PackRagged(elements, {ragged.size()}));
    }
    RR_RETURN_IF_ERROR(records.Set(leaf["key"].get<Key>(), std::move(values)));
  }
  return records;
}

Json LeavesOf(const TensorDict& records) {
  Json leaves = Json::array();
  for (const auto& [key, whole] : records.Leaves()) {
    const Ragged ragged = whole.ragged() != nullptr ? Ragged::Of(whole) : Ragged{whole};
    const Tensor& leaf = ragged.values;
    leaves.push_back({{"key", key},
                      {"dtype", std::string(DTypeName(leaf.dtype()))},
                      {"shape", std::vector(leaf.shape().begin(), leaf.shape().end())},
                      {"data", absl::Base64Escape(leaf.bytes().Flatten().view())}});
    if (whole.ragged() != nullptr) leaves.back()["offsets"] = ragged.offsets;
  }
  return leaves;
}

Json PairsOf(const Tensor& handles) {
  Json result = Json::array();
  for (auto pairs = handles.values<int64_t>(); !pairs.empty(); pairs = pairs.subspan(2))
    result.push_back({pairs[0], pairs[1]});
  return result;
}

Json ValuesOf(const TensorDict& records, const std::string& key) {
  return ListOf<int64_t>(records.FindTensor({key}));
}

Result Describe(const absl::StatusOr<Batch>& batch) {
  RR_RETURN_IF_ERROR(batch.status());
  const Shape& shape = batch->data.At({"value"}).shape();
  Json result = {{"values", ValuesOf(batch->data, "value")},
                 {"extras", ValuesOf(batch->data, "extra")},
                 {"mask", ListOf<bool>(batch->data.FindTensor({"collector", "mask"}))},
                 {"shape", std::vector(shape.begin(), shape.end())},
                 {"handles", PairsOf(batch->Handles())},
                 {"missing", batch->missing_shards},
                 {"epoch", batch->epoch.value_or(0)},
                 {"ends_epoch", batch->ends_epoch},
                 {"receipt", absl::Base64Escape(batch->receipt)}};
  result["leaves"] =
      batch->data.FindTensor({"obs"}) != nullptr ? LeavesOf(batch->data) : Json::array();
  for (const Batch::Slice& slice : batch->slices) {
    result["streams"].push_back(slice.stream);
    result["starts"].push_back(slice.start);
    result["lengths"].push_back(slice.length);
    result["fresh"].push_back(slice.fresh);
    result["deliveries"].push_back(slice.deliveries);
  }
  return result;
}

Result Applied(const absl::StatusOr<Outcomes>& outcomes) {
  RR_RETURN_IF_ERROR(outcomes.status());
  Json applied;
  for (const Outcome outcome : *outcomes) applied.push_back(outcome == Outcome::kApplied);
  return applied;
}

}  // namespace replayring::client
