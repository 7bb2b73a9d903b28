#include "server/cli/table_settings.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/limits.h"
#include "common/base/units.h"
#include "common/wire/codec.h"
#include "server/cli/json.h"
#include "server/cli/text_file.h"
#include "server/schema/definition.h"
#include "server/schema/edits.h"
#include "server/schema/option_text.h"
#include "server/schema/options.h"
#include "server/schema/table_schema.h"

namespace replayring {
namespace {

using google::protobuf::FieldDescriptor;

constexpr TableSetting kSettings[] = {
    {"stream_capacity", "N", "Each stream keeps its newest this many records. Required."},
    {"slice_len", "N", "The records in a slice. Default: single transitions."},
    {"end_key", "KEY", "The flag on an episode's last record. Default: [next, done]."},
    {"end_keys", "KEYS", "Several such flags, such as [[next, done], lost_life]."},
    {"traj_key", "KEY", "The trajectory id. Default: [collector, traj_ids] or episode."},
    {"truncated_key", "KEY", "Marked on a slice's last record; false for no mark."},
    {"init_key", "KEY", "Marked on a slice's first record; false for no mark."},
    {"strict_length", "BOOL", "false: a trajectory shorter than a slice is returned whole."},
    {"pad_output", "BOOL", "true: short slices are padded, and have a mask."},
    {"span", "SPAN", "How far a slice may hang over an episode: true, N or [LEFT, RIGHT]."},
    {"cross_episodes", "BOOL", "true: slices run through episode ends."},
    {"fresh", "BOOL", "false: new windows are not served first."},
    {"fallback", "NAME", "trajectory, window, priority or none."},
    {"max_records", "N", "For each shard. Past it the oldest records go, whatever their stream."},
    {"max_bytes", "SIZE", "The same in bytes, such as 8GiB."},
    {"min_size", "N", "Samples wait until this many records have been written."},
    {"samples_per_insert", "X", "Pacing: the records to sample for each one written."},
    {"ratio_tolerance", "X", "By how many records the pacing may be off."},
    {"priority_alpha", "X", "The exponent of priorities. Default: 0.6."},
    {"priority_beta", "X", "The exponent of importance weights. Default: 0.4."},
    {"priority_key", "KEY", "A record's first priority. Default: the largest so far."},
    {"compression", "MAP", "lz4 or zstd for some keys, such as {next: {pixels: lz4}}."},
    {"seed", "N", "Default: random."},
    {"schema", "MAP",
     "Such as {obs: \"float32[4]\", next: {done: bool}}. Default: the first write's."},
};

absl::Status Expected(absl::string_view what, absl::string_view text) {
  return absl::InvalidArgumentError(absl::StrCat("expected ", what, ", not ", Quote(text)));
}

absl::StatusOr<bool> ParseBool(const std::string& text) {
  bool value = false;
  if (YAML::convert<bool>::decode(YAML::Node(text), value)) return value;
  return Expected("true or false", text);
}

absl::StatusOr<int64_t> ParseCount(const std::string& text) {
  const absl::StatusOr<int64_t> count = ParseSize(text);
  return count.ok() ? count
                    : Expected("a whole number that is not negative, such as 1_000_000", text);
}

absl::Status SetScalar(const FieldDescriptor& field, const std::string& text,
                       v1::TableOptions& options) {
  const google::protobuf::Reflection& access = *v1::TableOptions::GetReflection();
  const std::string digits = absl::StrReplaceAll(text, {{"_", ""}});
  if (field.type() == FieldDescriptor::TYPE_BOOL) {
    RR_ASSIGN_OR_RETURN(const bool value, ParseBool(text));
    access.SetBool(&options, &field, value);
  } else if (field.type() == FieldDescriptor::TYPE_INT64) {
    RR_ASSIGN_OR_RETURN(const int64_t value,
                        field.name() == "max_bytes" ? ParseSize(text) : ParseCount(text));
    access.SetInt64(&options, &field, value);
  } else if (uint64_t seed = 0; field.type() == FieldDescriptor::TYPE_UINT64) {
    if (!absl::SimpleAtoi(digits, &seed)) {
      RR_ASSIGN_OR_RETURN(seed, ParseCount(text));
    }
    access.SetUInt64(&options, &field, seed);
  } else if (double value = 0; field.type() == FieldDescriptor::TYPE_DOUBLE) {
    if (!absl::SimpleAtod(digits, &value)) return Expected("a number such as 0.5", text);
    access.SetDouble(&options, &field, value);
  } else {
    v1::Fallback fallback{};
    if (!v1::Fallback_Parse("FALLBACK_" + absl::AsciiStrToUpper(text), &fallback)) {
      return Expected("trajectory, window, priority or none", text);
    }
    options.set_fallback(fallback);
  }
  return absl::OkStatus();
}

// It needs slice_len to be set.
absl::Status SetSpan(const YAML::Node& node, v1::TableOptions& options) {
  RR_ASSIGN_OR_RETURN(const std::vector<std::string> sides, ScalarsOf(node));
  if (sides.empty() || sides.size() > 2)
    return absl::InvalidArgumentError("expected one value or two");
  const auto width = [&](const std::string& text) -> absl::StatusOr<int64_t> {
    const absl::StatusOr<bool> is_widest = ParseBool(text);
    if (!is_widest.ok()) return ParseCount(text);
    return *is_widest ? (options.has_slice_len() ? options.slice_len() - 1 : 1) : 0;
  };
  RR_ASSIGN_OR_RETURN(const int64_t left, width(sides.front()));
  RR_ASSIGN_OR_RETURN(const int64_t right, width(sides.back()));
  options.set_span_left(left);
  options.set_span_right(right);
  return absl::OkStatus();
}

// Such as float32[3, 4], or bool for a single element.
absl::StatusOr<v1::Tensor> ParseType(const std::string& text) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('[', 1));
  v1::Tensor tensor;
  v1::DType dtype{};
  bool is_valid = v1::DType_Parse(
      "D_TYPE_" + absl::AsciiStrToUpper(absl::StripAsciiWhitespace(parts.first)), &dtype);
  tensor.set_dtype(dtype);
  for (const absl::string_view size :
       absl::StrSplit(absl::StripSuffix(parts.second, "]"), ',', absl::SkipWhitespace())) {
    is_valid = absl::SimpleAtoi(size, tensor.mutable_shape()->Add()) && is_valid;
  }
  if (is_valid) return tensor;
  return Expected("a dtype and a shape, such as float32[3, 4]", text);
}

using LeafReader = absl::FunctionRef<absl::Status(const Key&, const std::string&)>;

// For nested mappings. `budget` ends aliases that repeat themselves.
absl::Status ReadLeaves(const YAML::Node& node, const Key& parent, size_t& budget,
                        LeafReader read) {
  RR_ASSIGN_OR_RETURN(const std::vector<YamlEntry> entries,
                      EntriesOf(node, "the keys of a record"));
  for (const YamlEntry& entry : entries) {
    Key key = parent;
    key.push_back(entry.name);
    RR_RETURN_IF_ERROR(AtLine(entry.key, CheckKey(key)));
    if (budget-- == 0)
      return AtLine(entry.key, Error(Reason::kTooLarge, "the limit is ", kMaxLeaves, " keys"));
    RR_RETURN_IF_ERROR(entry.value.IsMap()
                           ? ReadLeaves(entry.value, key, budget, read)
                           : AtLine(entry.key, WithContext(read(key, entry.value.Scalar()),
                                                           "key " + KeyName(key))));
  }
  return absl::OkStatus();
}

absl::Status ReadSchema(const YAML::Node& node, v1::CreateTableRequest& request) {
  size_t budget = 2 * kMaxLeaves;
  return ReadLeaves(node, {}, budget, [&](const Key& key, const std::string& type) -> absl::Status {
    v1::Layout::Leaf& leaf = *request.mutable_schema()->add_leaves();
    *leaf.mutable_key() = EncodeKey(key);
    RR_ASSIGN_OR_RETURN(*leaf.mutable_tensor(), ParseType(type));
    return absl::OkStatus();
  });
}

absl::Status ReadCompression(const YAML::Node& node, v1::CreateTableRequest& request) {
  size_t budget = 2 * kMaxLeaves;
  return ReadLeaves(node, {}, budget, [&](const Key& key, const std::string& name) {
    v1::Codec codec{};
    if (!v1::Codec_Parse("CODEC_" + absl::AsciiStrToUpper(name), &codec))
      return Expected("lz4 or zstd", name);
    v1::TableOptions::Compression& entry = *request.mutable_options()->add_compression();
    *entry.mutable_key() = EncodeKey(key);
    entry.set_codec(codec);
    return absl::OkStatus();
  });
}

absl::StatusOr<v1::Key> ReadKey(const YAML::Node& node) {
  RR_ASSIGN_OR_RETURN(const Key key, ScalarsOf(node));
  RR_RETURN_IF_ERROR(CheckKey(key));
  return EncodeKey(key);
}

// Helm drops a null on its way to the file, so `false` does the same. In quotes it is a key's name.
bool TurnsMarkOff(const YAML::Node& value) {
  const bool is_quoted = value.Tag() == "!";
  return value.IsNull() || (!is_quoted && absl::EqualsIgnoreCase(value.Scalar(), "false"));
}

absl::Status SetOption(const std::string& name, const YAML::Node& value,
                       v1::TableOptions& options) {
  const bool is_mark = name == "truncated_key" || name == "init_key";
  if (value.IsNull() && !is_mark) return absl::OkStatus();
  if (name == "span") return SetSpan(value, options);
  if (name == "end_keys") {
    if (!value.IsSequence() || value.size() > kMaxLeaves)
      return absl::InvalidArgumentError("expected a list of keys");
    for (const YAML::Node& key : value) {
      RR_ASSIGN_OR_RETURN(*options.add_end_keys(), ReadKey(key));
    }
    return absl::OkStatus();
  }
  const FieldDescriptor& field = *v1::TableOptions::descriptor()->FindFieldByName(name);
  if (field.message_type() != nullptr) {
    RR_ASSIGN_OR_RETURN(const v1::Key key,
                        is_mark&& TurnsMarkOff(value) ? v1::Key() : ReadKey(value));
    v1::TableOptions::GetReflection()->MutableMessage(&options, &field)->CopyFrom(key);
    return absl::OkStatus();
  }
  RR_ASSIGN_OR_RETURN(const std::string text, ScalarOf(value));
  return SetScalar(field, text, options);
}

absl::Status CheckWhole(const v1::CreateTableRequest& request) {
  RR_RETURN_IF_ERROR(CheckName("table name", request.table()));
  if (request.options().stream_capacity() == 0)
    return Error(Reason::kBadOptions, "it needs a stream_capacity");
  RR_ASSIGN_OR_RETURN(const v1::TableOptions options, NormalizeOptions(request.options()));
  if (!request.has_schema()) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(const Schema schema, DecodeSchema(request.schema()));
  return Definition::Create(FirstDefinition(options), &schema).status();
}

std::string WriteKey(const v1::Key& key) {
  const auto quote = [](std::string* out, const std::string& part) { *out += JsonString(part); };
  return key.path().empty() ? "null"
                            : absl::StrCat("[", absl::StrJoin(key.path(), ", ", quote), "]");
}

std::string WriteLeaves(const char* name, const std::map<Key, std::string>& leaves) {
  std::string text = leaves.empty() ? "" : absl::StrCat("  ", name, ":\n");
  Key open;
  for (const auto& [key, value] : leaves) {
    for (size_t depth = std::ranges::mismatch(open, key).in2 - key.begin(); depth < key.size();
         ++depth) {
      absl::StrAppend(&text, std::string(4 + 2 * depth, ' '), JsonString(key[depth]),
                      depth + 1 < key.size() ? ":\n" : ": ");
    }
    absl::StrAppend(&text, value, "\n");
    open = key;
  }
  return text;
}

// Nothing for an option that is not set.
std::string WriteOption(const std::string& name, const v1::TableOptions& options) {
  if (name == "span" && options.span_left() + options.span_right() > 0) {
    return absl::StrCat("[", options.span_left(), ", ", options.span_right(), "]");
  }
  if (name == "end_keys" && !options.end_keys().empty()) {
    const auto write = [](std::string* out, const v1::Key& key) { *out += WriteKey(key); };
    return absl::StrCat("[", absl::StrJoin(options.end_keys(), ", ", write), "]");
  }
  const google::protobuf::Reflection& access = *v1::TableOptions::GetReflection();
  const FieldDescriptor* field = v1::TableOptions::descriptor()->FindFieldByName(name);
  if (field == nullptr || field->is_repeated() || !access.HasField(options, field)) return "";
  if (field->message_type() == nullptr) return DescribeValue(options, *field);
  return WriteKey(static_cast<const v1::Key&>(access.GetMessage(options, field)));
}

}  // namespace

std::span<const TableSetting> TableSettings() { return kSettings; }

absl::StatusOr<v1::CreateTableRequest> ReadTable(const YamlEntry& table) {
  v1::CreateTableRequest request;
  request.set_table(table.name);
  std::vector<std::string> known;
  for (const TableSetting& setting : kSettings) known.emplace_back(setting.name);
  RR_ASSIGN_OR_RETURN(const std::vector<YamlEntry> entries,
                      EntriesOf(table.value, "the options of a table"));
  // Assigning a YAML::Node would change the document, so the entries stay where they are.
  std::map<ptrdiff_t, const YamlEntry*> in_order;
  for (const YamlEntry& entry : entries) {
    const auto found = std::ranges::find(known, absl::StrReplaceAll(entry.name, {{"-", "_"}}));
    if (found == known.end()) {
      return AtLine(entry.key, absl::InvalidArgumentError(
                                   absl::StrCat("a table has no option ", Quote(entry.name),
                                                SuggestName(entry.name, known, SIZE_MAX))));
    }
    if (!in_order.emplace(found - known.begin(), &entry).second) {
      return AtLine(entry.key, absl::InvalidArgumentError(*found + " is given twice"));
    }
  }
  for (const auto& [index, entry] : in_order) {
    const std::string& name = known[index];
    if (name == "schema" || name == "compression") {
      RR_RETURN_IF_ERROR((name == "schema" ? ReadSchema : ReadCompression)(entry->value, request));
    } else {
      const absl::Status status = SetOption(name, entry->value, *request.mutable_options());
      RR_RETURN_IF_ERROR(AtLine(entry->key, WithContext(status, name)));
    }
  }
  RR_RETURN_IF_ERROR(
      AtLine(table.key, WithContext(CheckWhole(request), "table " + Quote(table.name))));
  return request;
}

std::string WriteTable(const v1::TableInfo& info) {
  std::string text = JsonString(info.name()) + ":\n";
  for (const TableSetting& setting : kSettings) {
    const std::string value = WriteOption(setting.name, info.options());
    if (!value.empty()) absl::StrAppend(&text, "  ", setting.name, ": ", value, "\n");
  }
  std::map<Key, std::string> codecs;
  for (const v1::TableOptions::Compression& entry : info.options().compression()) {
    codecs[DecodeKey(entry.key())] = CodecName(entry.codec());
  }
  std::map<Key, std::string> types;
  for (const v1::Layout::Leaf& leaf : info.schema().leaves()) {
    const Shape shape(leaf.tensor().shape().begin(), leaf.tensor().shape().end());
    types[DecodeKey(leaf.key())] = TypeName(static_cast<DType>(leaf.tensor().dtype()), shape);
  }
  return text + WriteLeaves("compression", codecs) + WriteLeaves("schema", types);
}

}  // namespace replayring
