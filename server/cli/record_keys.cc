#include "server/cli/record_keys.h"

#include <algorithm>
#include <map>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "server/cli/default_values.h"
#include "server/cli/json.h"
#include "server/schema/option_text.h"

namespace replayring {
namespace {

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

// Quoted only if YAML would misread it, or a terminal obey it.
std::string YamlText(const std::string& text) {
  const auto is_plain = [](char letter) {
    return absl::ascii_isprint(letter) && letter != '#' && letter != ':';
  };
  return std::ranges::all_of(text, is_plain) ? text : JsonString(text);
}

}  // namespace

absl::Status ReadSchema(const YAML::Node& node, v1::CreateTableRequest& request) {
  size_t budget = 2 * kMaxLeaves;
  return ReadLeaves(node, {}, budget, [&](const Key& key, const std::string& type) -> absl::Status {
    v1::Layout::Leaf& leaf = *request.mutable_schema()->add_leaves();
    *leaf.mutable_key() = EncodeKey(key);
    RR_ASSIGN_OR_RETURN(*leaf.mutable_tensor(), ParseType(type));
    return absl::OkStatus();
  });
}

absl::Status ReadCompression(const YAML::Node& node, v1::TableOptions& options) {
  size_t budget = 2 * kMaxLeaves;
  return ReadLeaves(node, {}, budget, [&](const Key& key, const std::string& name) {
    v1::Codec codec{};
    if (!v1::Codec_Parse("CODEC_" + absl::AsciiStrToUpper(name), &codec))
      return Expected("lz4 or zstd", name);
    v1::TableOptions::Compression& entry = *options.add_compression();
    *entry.mutable_key() = EncodeKey(key);
    entry.set_codec(codec);
    return absl::OkStatus();
  });
}

absl::Status ReadDefaults(const YAML::Node& node, v1::TableOptions& options) {
  size_t budget = 2 * kMaxLeaves;
  size_t room = kMaxDefaultsBytes;
  return ReadLeaves(node, {}, budget, [&](const Key& key, const std::string& text) -> absl::Status {
    RR_ASSIGN_OR_RETURN(v1::TableOptions::Default entry, ParseDefault(text, room));
    room -= entry.value().size();
    *entry.mutable_key() = EncodeKey(key);
    *options.add_defaults() = std::move(entry);
    return absl::OkStatus();
  });
}

std::string WriteSchema(const v1::Layout& schema) {
  std::map<Key, std::string> types;
  for (const v1::Layout::Leaf& leaf : schema.leaves()) {
    const Shape shape(leaf.tensor().shape().begin(), leaf.tensor().shape().end());
    types[DecodeKey(leaf.key())] = TypeName(static_cast<DType>(leaf.tensor().dtype()), shape);
  }
  return WriteLeaves("schema", types);
}

std::string WriteCompression(const v1::TableOptions& options) {
  std::map<Key, std::string> codecs;
  for (const v1::TableOptions::Compression& entry : options.compression()) {
    codecs[DecodeKey(entry.key())] = CodecName(entry.codec());
  }
  return WriteLeaves("compression", codecs);
}

std::string WriteDefaults(const v1::TableOptions& options) {
  std::map<Key, std::string> values;
  for (const v1::TableOptions::Default& entry : options.defaults()) {
    values[DecodeKey(entry.key())] = YamlText(WriteDefault(entry));
  }
  return WriteLeaves("defaults", values);
}

}  // namespace replayring
