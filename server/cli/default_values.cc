#include "server/cli/default_values.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/limits.h"
#include "common/base/utf8.h"
#include "common/tensor/tensor.h"
#include "server/cli/elements.h"
#include "server/cli/json.h"
#include "server/cli/yaml.h"

namespace replayring {
namespace {

// Nobody reads a longer list, and 1 MiB written that way would not fit into a configuration file.
constexpr size_t kMaxListedElements = 1024;

// Collects a value's elements, and lays them out as tensor.proto describes.
class ValueReader {
 public:
  ValueReader(DType dtype, Shape shape, size_t max_bytes)
      : dtype_(dtype), shape_(std::move(shape)), max_bytes_(max_bytes) {}

  absl::StatusOr<std::string> Read(const std::string& text) && {
    if (absl::StartsWith(text, "hex(")) return ReadHex(text);
    RR_RETURN_IF_ERROR(dtype_ == DType::kJson ? AddJson(text) : AddYaml(text));
    return lengths_ + elements_;
  }

 private:
  absl::StatusOr<std::string> ReadHex(absl::string_view text) const {
    absl::ConsumePrefix(&text, "hex(");
    if (!absl::ConsumeSuffix(&text, ")") || text.size() % 2 != 0 ||
        !std::ranges::all_of(text, absl::ascii_isxdigit)) {
      return absl::InvalidArgumentError("expected two hex digits for each byte, as in hex(00ff)");
    }
    if (text.size() / 2 > max_bytes_) return TooLarge();
    std::string bytes = absl::HexStringToBytes(text);
    const Rope rope = Bytes{nullptr, bytes.data(), bytes.size()};
    RR_RETURN_IF_ERROR(Tensor::Create(dtype_, shape_, rope).status());
    return bytes;
  }

  absl::Status AddJson(const std::string& text) {
    // With a shape, [1, 2] could be one document or two.
    if (!shape_.empty())
      return absl::InvalidArgumentError("a json default is one document, and has no shape");
    if (!nlohmann::json::accept(text)) return Expected("a JSON document", text);
    return Repeat(text, 1);
  }

  absl::Status AddYaml(const std::string& text) {
    const absl::StatusOr<YAML::Node> node = ParseYaml(text);
    if (!node.ok()) {
      return absl::InvalidArgumentError(absl::StrCat("cannot read the value ", Quote(text),
                                                     ": look for a missing quote or bracket"));
    }
    if (!node->IsSequence()) return AddElement(*node, NumElements(shape_));
    if (NumElements(shape_) > 0) return AddList(*node, 0);
    return node->size() == 0 ? absl::OkStatus() : Misshapen();
  }

  absl::Status AddList(const YAML::Node& node, size_t depth) {
    if (depth == shape_.size()) return node.IsSequence() ? Misshapen() : AddElement(node, 1);
    if (!node.IsSequence() || std::cmp_not_equal(node.size(), shape_[depth])) return Misshapen();
    for (const YAML::Node& item : node) RR_RETURN_IF_ERROR(AddList(item, depth + 1));
    return absl::OkStatus();
  }

  absl::Status AddElement(const YAML::Node& node, int64_t count) {
    if (!IsText(dtype_)) {
      RR_ASSIGN_OR_RETURN(const std::string digits, ScalarOf(node));
      RR_ASSIGN_OR_RETURN(const std::string element, ParseElement(dtype_, digits));
      return Repeat(element, count);
    }
    // Without quotes, YAML would take a part of some texts for a comment or a tag.
    if (!node.IsScalar() || node.Tag() != "!")
      return absl::InvalidArgumentError("put text in quotes, as in string = \"none\"");
    const std::string& text = node.Scalar();
    if (dtype_ == DType::kBytes && !std::ranges::all_of(text, absl::ascii_isascii))
      return absl::InvalidArgumentError("bytes in quotes must be ASCII; give others as hex(...)");
    if (Utf8Prefix(text) != text.size()) return absl::InvalidArgumentError("text must be UTF-8");
    return Repeat(text, count);
  }

  absl::Status Repeat(const std::string& element, int64_t count) {
    const auto length = static_cast<uint32_t>(element.size());
    const size_t length_bytes = IsText(dtype_) ? sizeof(length) : 0;
    const size_t room = max_bytes_ - lengths_.size() - elements_.size();
    if (std::cmp_greater(count, room / (length_bytes + element.size()))) return TooLarge();
    for (int64_t i = 0; i < count; ++i) {
      lengths_.append(reinterpret_cast<const char*>(&length), length_bytes);
      elements_ += element;
    }
    return absl::OkStatus();
  }

  absl::Status Misshapen() const {
    return absl::InvalidArgumentError(
        shape_.empty()
            ? "a list needs a shape, as in float32[2] = [0, 1]"
            : "expected one value for all elements, or lists of the shape " + ShapeName(shape_));
  }

  static absl::Status TooLarge() {
    return Error(Reason::kTooLarge, "a table's defaults may take 1 MiB in all");
  }

  const DType dtype_;
  const Shape shape_;
  const size_t max_bytes_;
  std::string lengths_;
  std::string elements_;
};

std::vector<std::string> WriteElements(const Tensor& tensor, const std::string& bytes) {
  std::vector<std::string> elements;
  if (IsText(tensor.dtype())) {
    for (const Bytes& text : tensor.texts()) {
      const std::string element(text.data, text.size);
      elements.push_back(tensor.dtype() == DType::kJson ? element : JsonString(element));
    }
  } else {
    for (size_t at = 0; at < bytes.size(); at += ItemSize(tensor.dtype()))
      elements.push_back(WriteElement(tensor.dtype(), &bytes[at]));
  }
  return elements;
}

std::string WriteLists(std::span<const std::string> elements, std::span<const int64_t> shape) {
  if (shape.empty()) return elements[0];
  const size_t step = elements.size() / shape[0];
  std::string text = "[";
  for (size_t at = 0; at < elements.size(); at += step) {
    absl::StrAppend(&text, at > 0 ? ", " : "",
                    WriteLists(elements.subspan(at, step), shape.subspan(1)));
  }
  return text + "]";
}

// As a person would type it, or empty if that is too long.
std::string WriteValue(DType dtype, const Shape& shape, const std::string& bytes) {
  const absl::StatusOr<Tensor> tensor =
      Tensor::Create(dtype, shape, Bytes{nullptr, bytes.data(), bytes.size()});
  if (!tensor.ok()) return "";
  const std::vector<std::string> elements = WriteElements(*tensor, bytes);
  if (elements.empty()) return "[]";
  if (std::ranges::count(elements, elements[0]) == std::ssize(elements)) return elements[0];
  return elements.size() <= kMaxListedElements ? WriteLists(elements, shape) : "";
}

}  // namespace

absl::StatusOr<v1::Tensor> ParseType(const std::string& text) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('[', 1));
  v1::Tensor tensor;
  v1::DType dtype{};
  const absl::string_view name = absl::StripAsciiWhitespace(parts.first);
  const bool is_dtype = v1::DType_Parse("D_TYPE_" + absl::AsciiStrToUpper(name), &dtype);
  bool is_valid = is_dtype;
  tensor.set_dtype(dtype);
  const std::vector<absl::string_view> sizes =
      absl::StrSplit(absl::StripSuffix(parts.second, "]"), ',', absl::SkipWhitespace());
  const bool is_ragged = !sizes.empty() && absl::StripAsciiWhitespace(sizes[0]) == "*";
  if (is_ragged) {
    tensor.set_dtype(v1::D_TYPE_BYTES);
    tensor.mutable_ragged()->set_dtype(dtype);
  }
  auto& shape = is_ragged ? *tensor.mutable_ragged()->mutable_shape() : *tensor.mutable_shape();
  for (const absl::string_view size : std::span(sizes).subspan(is_ragged ? 1 : 0))
    is_valid = absl::SimpleAtoi(size, shape.Add()) && is_valid;
  if (is_valid) return tensor;
  if (absl::StrContains(text, '*') && !is_ragged)
    return Expected("a type with * only as its first dimension, such as float32[*, 4]", text);
  const absl::Status error = Expected("a dtype and a shape, such as float32[3, 4]", text);
  if (is_dtype || name.empty()) return error;
  return absl::InvalidArgumentError(
      absl::StrCat(error.message(), "; there is no dtype ", Quote(name)));
}

std::string WriteType(const v1::Tensor& type) {
  if (!type.has_ragged())
    return TypeName(static_cast<DType>(type.dtype()),
                    Shape(type.shape().begin(), type.shape().end()));
  std::string text = absl::StrCat(DTypeName(static_cast<DType>(type.ragged().dtype())), "[*");
  for (const int64_t size : type.ragged().shape()) absl::StrAppend(&text, ", ", size);
  return text + "]";
}

absl::StatusOr<v1::TableOptions::Default> ParseDefault(const std::string& text, size_t max_bytes) {
  const std::pair<std::string, absl::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('=', 1));
  const std::string value(absl::StripAsciiWhitespace(parts.second));
  // It looks like a space, so an error that only quotes the text would be a riddle.
  if (absl::StrContains(text.substr(0, text.find_first_of("\"'")), "\xC2\xA0"))
    return absl::InvalidArgumentError("it has a no-break space");
  if (value.empty()) return Expected("a dtype, a shape and a value, such as float32[3] = 0", text);
  RR_ASSIGN_OR_RETURN(const v1::Tensor type,
                      ParseType(std::string(absl::StripAsciiWhitespace(parts.first))));
  if (type.dtype() == v1::D_TYPE_UNSPECIFIED) return Expected("a dtype", parts.first);
  if (type.has_ragged()) {
    return absl::InvalidArgumentError(
        "a default has a whole shape, as in float32[0] = []; name the key in the option ragged");
  }
  const Shape shape(type.shape().begin(), type.shape().end());
  if (shape.size() > kMaxRank)
    return Error(Reason::kTooLarge, "the limit is ", kMaxRank, " dimensions");
  RR_RETURN_IF_ERROR(CheckShape(shape));
  v1::TableOptions::Default entry;
  entry.set_dtype(type.dtype());
  *entry.mutable_shape() = type.shape();
  RR_ASSIGN_OR_RETURN(*entry.mutable_value(),
                      ValueReader(static_cast<DType>(type.dtype()), shape, max_bytes).Read(value));
  return entry;
}

std::string WriteDefault(const v1::TableOptions::Default& entry) {
  const auto dtype = static_cast<DType>(entry.dtype());
  const Shape shape(entry.shape().begin(), entry.shape().end());
  const std::string type = TypeName(dtype, shape) + " = ";
  const std::string readable = type + WriteValue(dtype, shape, entry.value());
  // Some values have no such spelling: a NaN with a payload, or bytes that are not text.
  const auto again = ParseDefault(readable, entry.value().size());
  if (again.ok() && again->value() == entry.value()) return readable;
  return absl::StrCat(type, "hex(", absl::BytesToHexString(entry.value()), ")");
}

}  // namespace replayring
