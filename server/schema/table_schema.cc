#include "server/schema/table_schema.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "common/base/limits.h"
#include "common/tensor/ragged.h"
#include "common/wire/codec.h"
#include "common/wire/compression.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

uint64_t Fingerprint(const Schema& schema) {
  std::string text;
  for (const size_t index : schema.FieldsAt({})) {
    const Field& field = schema.fields()[index];
    absl::StrAppend(&text, KeyName(field.key), field.Type());
  }
  return XXH3_64bits(text.data(), text.size()) | 1;
}

absl::StatusOr<Schema> WithoutKeysOf(const std::vector<Field>& optional, const Schema& schema) {
  std::vector<Field> fields = schema.fields();
  std::erase_if(fields, [&](const Field& field) {
    return std::ranges::find(optional, field.key, &Field::key) != optional.end();
  });
  if (!fields.empty()) return Schema::Create(std::move(fields), schema.structure());
  return Error(Reason::kSchemaMismatch, "a record needs at least one key without a default");
}

absl::Status CannotCompress(const Key& key) {
  return Error(Reason::kSchemaMismatch, "compression: key ", KeyName(key),
               " must be several numbers, and no boundary or mark");
}

bool Names(const google::protobuf::RepeatedPtrField<v1::Key>& keys, const Key& key) {
  return std::ranges::find(keys, key, DecodeKey) != keys.end();
}

absl::StatusOr<Tensor> DefaultValue(const v1::TableOptions::Default& entry,
                                    const v1::TableOptions& options) {
  RR_ASSIGN_OR_RETURN(const Tensor value, ValueOf(entry));
  const Key key = DecodeKey(entry.key());
  if (!Names(options.ragged(), key)) return value;
  absl::StatusOr<Tensor> packed = PackRagged({&value, 1}, {});
  return packed.ok() ? packed : WithContext(packed.status(), "defaults: key " + KeyName(key));
}

absl::Status CheckRaggedAndJson(const Schema& schema, const v1::TableOptions& options) {
  for (const v1::Key& key : options.ragged()) {
    RR_ASSIGN_OR_RETURN(const size_t index, RequireKey(schema, "ragged", key));
    if (const Field& field = schema.fields()[index]; !field.ragged) {
      return Error(Reason::kSchemaMismatch, "key ", KeyName(field.key),
                   " is ragged by the table's options, but ", field.Type(),
                   " in its records; clients before version 0.2 cannot write ragged keys");
    }
  }
  for (const Field& field : schema.fields()) {
    if (!field.ragged || Names(options.ragged(), field.key)) continue;
    return Error(Reason::kSchemaMismatch, "key ", KeyName(field.key), " is ", field.Type(),
                 ", so the option ragged must name it");
  }
  for (const v1::Key& key : options.json()) {
    RR_ASSIGN_OR_RETURN(const size_t index, RequireKey(schema, "json", key));
    if (const Field& field = schema.fields()[index];
        field.dtype != DType::kJson || !field.shape.empty()) {
      return Error(Reason::kSchemaMismatch, "json: key ", KeyName(field.key),
                   " must be one JSON document, not ", field.Type());
    }
  }
  return absl::OkStatus();
}

absl::Status ChooseGroups(const v1::TableOptions& options, TableSchema& schema) {
  RR_ASSIGN_OR_RETURN(const std::vector<FrameGroup> groups,
                      FindFrameGroups(schema.declared, schema.required.fields().size(), options));
  for (const auto& twins : options.next_of()) schema.next_keys.push_back(DecodeKey(twins.key()));
  for (const FrameGroup& group : groups) {
    schema.unpatchable.insert({group.field, group.next.value_or(group.field)});
    if (!IsWorthSharing(group, schema.declared)) continue;
    schema.shared.push_back(group);
    schema.reach = std::max(schema.reach, group.reach());
  }
  return absl::OkStatus();
}

absl::Status ChooseCodecs(const v1::TableOptions& options, TableSchema& schema) {
  schema.codecs.resize(schema.declared.fields().size());
  for (const v1::TableOptions::Compression& compression : options.compression()) {
    RR_ASSIGN_OR_RETURN(const size_t index,
                        RequireKey(schema.declared, "compression", compression.key()));
    const Field& field = schema.declared.fields()[index];
    if (!field.ragged && (IsText(field.dtype) || field.elements() <= 1))
      return CannotCompress(field.key);
    const FrameGroup* group = schema.GroupOf(index);
    v1::Codec& codec =
        group != nullptr ? schema.shared[group - schema.shared.data()].codec : schema.codecs[index];
    if (codec != v1::CODEC_UNSPECIFIED && codec != compression.codec()) {
      return Error(Reason::kSchemaMismatch, "compression: key ", KeyName(field.key),
                   " must have the codec of its twin");
    }
    codec = compression.codec();
  }
  return absl::OkStatus();
}

absl::StatusOr<Schema> StoredFields(const TableSchema& schema) {
  std::vector<Field> fields = schema.declared.fields();
  for (size_t i = 0; i < fields.size(); ++i) {
    if (schema.codecs[i] != v1::CODEC_UNSPECIFIED || fields[i].ragged)
      fields[i] = {fields[i].key, DType::kBytes, {}};
  }
  for (const FrameGroup& group : schema.shared) {
    fields[group.field] = {fields[group.field].key, DType::kBytes, {}};
    if (group.next) fields[*group.next] = {fields[*group.next].key, DType::kUint8, {0}};
  }
  const auto first_optional = fields.begin() + std::ssize(schema.required.fields());
  RR_ASSIGN_OR_RETURN(const Schema required, Schema::Create({fields.begin(), first_optional},
                                                            *schema.required.structure().Empty()));
  return required.With({first_optional, fields.end()});
}

}  // namespace

absl::StatusOr<size_t> RequireKey(const Schema& schema, const char* option, const v1::Key& key) {
  if (const std::optional<size_t> index = schema.IndexOf(DecodeKey(key))) return *index;
  return WithContext(schema.Unknown(DecodeKey(key)), option);
}

absl::StatusOr<std::shared_ptr<const TableSchema>> TableSchema::Create(
    const Schema& offered, const v1::TableOptions& options) {
  std::vector<Tensor> defaults;
  std::vector<Field> optional;
  for (const v1::TableOptions::Default& entry : options.defaults()) {
    RR_ASSIGN_OR_RETURN(Tensor value, DefaultValue(entry, options));
    optional.push_back({DecodeKey(entry.key()), value.dtype(), value.shape(), value.ragged_type()});
    defaults.push_back(std::move(value));
  }
  RR_ASSIGN_OR_RETURN(Schema required, WithoutKeysOf(optional, offered));
  absl::StatusOr<Schema> declared = required.With(optional);
  if (!declared.ok()) {
    return Error(Reason::kSchemaMismatch,
                 "the defaults do not fit into the schema: ", declared.status().message());
  }

  TableSchema schema{.required = std::move(required),
                     .declared = *declared,
                     .stored = *declared,
                     .defaults = std::move(defaults),
                     .fingerprint = Fingerprint(*declared)};
  RR_RETURN_IF_ERROR(CheckRaggedAndJson(schema.declared, options));
  RR_RETURN_IF_ERROR(ChooseGroups(options, schema));
  RR_RETURN_IF_ERROR(ChooseCodecs(options, schema));
  RR_ASSIGN_OR_RETURN(schema.stored, StoredFields(schema));
  RR_RETURN_IF_ERROR(WithContext(schema.CheckFits(offered), "defaults"));
  return std::make_shared<const TableSchema>(std::move(schema));
}

absl::Status TableSchema::CheckFits(const Schema& offered) const {
  std::vector<Field> lacking;
  for (const Field& field : std::span(declared.fields()).last(defaults.size())) {
    if (!offered.IndexOf(field.key)) lacking.push_back(field);
  }
  if (lacking.empty()) return declared.CheckSame(offered);
  RR_ASSIGN_OR_RETURN(const Schema completed, offered.With(lacking));
  return declared.CheckSame(completed);
}

const Tensor& TableSchema::DefaultOf(size_t field) const {
  return defaults[field - required.fields().size()];
}

Tensor TableSchema::StoredDefault(size_t field) const {
  const Tensor row = Compress(field, DefaultOf(field).Repeat(1));
  return row.Reshape(stored.fields()[field].shape);
}

absl::Status TableSchema::CheckDefaultsFit(std::span<const size_t> lacking, int64_t rows) const {
  size_t bytes = 0;
  for (const size_t field : lacking) bytes += DefaultOf(field).bytes().size();
  if (rows * bytes <= kMaxBatchBytes) return absl::OkStatus();
  return Error(Reason::kTooLarge, "the defaults of the write's ", rows, " records would have ",
               rows * bytes, " bytes; the limit is ", kMaxBatchBytes, ". Flush at least every ",
               kMaxBatchBytes / bytes, " records");
}

const FrameGroup* TableSchema::GroupOf(size_t field) const {
  const auto found =
      std::ranges::find_if(shared, [&](const FrameGroup& group) { return group.Contains(field); });
  return found != shared.end() ? &*found : nullptr;
}

absl::Status TableSchema::CheckIsPlain(size_t field) const {
  const Key& key = declared.fields()[field].key;
  if (codecs[field] != v1::CODEC_UNSPECIFIED) return CannotCompress(key);
  if (GroupOf(field) == nullptr) return absl::OkStatus();
  return Error(Reason::kSchemaMismatch, "key ", KeyName(key),
               " is in next_of or frame_stack, so it can be no boundary or mark");
}

std::vector<Tensor> TableSchema::Compress(std::vector<Tensor> columns,
                                          std::span<const size_t> lacking) const {
  if (shared.empty() && std::ranges::count(codecs, v1::CODEC_UNSPECIFIED) == std::ssize(codecs))
    return columns;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (GroupOf(i) != nullptr) continue;
    Tensor& column = columns[i];
    if (std::ranges::binary_search(lacking, i)) {
      column = StoredDefault(i).Repeat(column.shape()[0]);
      continue;
    }
    // A column that pointed into the message would keep its uncompressed bytes in memory.
    column = codecs[i] == v1::CODEC_UNSPECIFIED
                 ? Tensor(column.dtype(), column.shape(), column.bytes().Copy())
                 : Compress(i, std::move(column));
  }
  return columns;
}

Tensor TableSchema::Compress(size_t field, Tensor column) const {
  if (codecs[field] == v1::CODEC_UNSPECIFIED) return column;
  return (declared.fields()[field].ragged ? CompressElements : CompressRows)(column, codecs[field]);
}

absl::StatusOr<Tensor> TableSchema::Decompress(size_t field, Tensor column) const {
  if (codecs[field] == v1::CODEC_UNSPECIFIED) return column;
  if (declared.fields()[field].ragged) return DecompressElements(column, codecs[field]);
  return DecompressRows(column, codecs[field], declared.fields()[field].dtype,
                        declared.fields()[field].shape);
}

bool TableSchema::MaySendCompressed(size_t field, std::span<const int> accepted_codecs) const {
  return codecs[field] != v1::CODEC_UNSPECIFIED && !declared.fields()[field].ragged &&
         std::ranges::count(accepted_codecs, codecs[field]) > 0;
}

size_t TableSchema::WorkFor(size_t bytes, int64_t records) const {
  const auto has = [&](v1::Codec codec) {
    return std::ranges::count(codecs, codec) +
               std::ranges::count(shared, codec, &FrameGroup::codec) >
           0;
  };
  const size_t work_per_byte = has(v1::CODEC_ZSTD) ? 16 : has(v1::CODEC_LZ4) ? 3 : 1;
  return WorkOfCopying(bytes * work_per_byte, records);
}

}  // namespace replayring
