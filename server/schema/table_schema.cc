#include "server/schema/table_schema.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "common/wire/codec.h"
#include "common/wire/compression.h"
#include "common/wire/table_rules.h"

namespace replayring {
namespace {

const Key kDone = {"next", "done"};
const Key kIsInit = {"is_init"};
const Key kMask = {"collector", "mask"};
const Key kTrajectoryIds = {"collector", "traj_ids"};
const Key kEpisode = {"episode"};

absl::StatusOr<size_t> Require(const Schema& schema, const char* option, const v1::Key& key) {
  if (const std::optional<size_t> index = schema.IndexOf(DecodeKey(key))) return *index;
  return WithContext(schema.Unknown(DecodeKey(key)), option);
}

absl::Status CheckIsFlag(const Schema& schema, std::optional<size_t> index) {
  if (!index || !IsText(schema.fields()[*index].dtype)) return absl::OkStatus();
  const Field& field = schema.fields()[*index];
  return Error(Reason::kSchemaMismatch, "key ", KeyName(field.key),
               " serves as a flag, so it must be bool or a number, not ", DTypeName(field.dtype));
}

absl::StatusOr<std::vector<size_t>> FindEndFlags(const Schema& schema,
                                                 const v1::TableOptions& options) {
  if (options.has_end_key()) {
    RR_ASSIGN_OR_RETURN(const size_t index, Require(schema, "end_key", options.end_key()));
    return std::vector{index};
  }
  std::vector<Key> keys;
  for (const v1::Key& key : options.end_keys()) keys.push_back(DecodeKey(key));
  std::vector<size_t> found;
  for (const Key& key : keys.empty() ? std::vector<Key>{kDone} : keys) {
    if (const std::optional<size_t> index = schema.IndexOf(key)) found.push_back(*index);
  }
  if (found.empty() && !keys.empty()) {
    return Error(Reason::kSchemaMismatch, "end_keys: none of ", KeyList(keys),
                 " is in the schema, which has ", KeyList(schema.keys()));
  }
  return found;
}

absl::StatusOr<BoundaryColumns> FindBoundaries(const Schema& schema,
                                               const v1::TableOptions& options) {
  BoundaryColumns columns;
  if (!options.has_slice_len() || options.cross_episodes()) return columns;
  RR_ASSIGN_OR_RETURN(columns.end_flags, FindEndFlags(schema, options));
  if (options.has_traj_key()) {
    RR_ASSIGN_OR_RETURN(columns.trajectory_id, Require(schema, "traj_key", options.traj_key()));
  } else if (!options.has_end_key() && options.end_keys().empty()) {
    columns.trajectory_id = schema.IndexOf(kTrajectoryIds);
    if (!columns.trajectory_id) columns.trajectory_id = schema.IndexOf(kEpisode);
  }
  if (!columns.trajectory_id && columns.end_flags.empty()) {
    return Error(Reason::kSchemaMismatch, "the table needs a boundary key: one of ",
                 KeyList({kDone, kTrajectoryIds, kEpisode}),
                 ", or end_key or traj_key, or cross_episodes to do without. The schema has ",
                 KeyList(schema.keys()));
  }
  // TorchRL cuts at this key whatever init_key says.
  columns.init_flag = schema.IndexOf(kIsInit);
  RR_RETURN_IF_ERROR(CheckIsFlag(schema, columns.init_flag));
  for (const size_t index : columns.end_flags) RR_RETURN_IF_ERROR(CheckIsFlag(schema, index));
  return columns;
}

// That of the innermost node above `key`, which is empty but in multi-agent records.
Shape BatchSizeAbove(const Schema& schema, Key key) {
  for (key.pop_back(); !key.empty(); key.pop_back()) {
    if (const auto* node = std::get_if<TensorDict>(schema.structure().Find(key))) {
      return node->batch_size();
    }
  }
  return {};
}

absl::StatusOr<Schema> AddMarks(const Schema& stored, const v1::TableOptions& options) {
  std::vector<Field> fields = stored.fields();
  const auto add = [&](const Key& key, const Shape& shape) {
    if (std::ranges::find(fields, key, &Field::key) != fields.end()) return;
    fields.push_back({key, DType::kBool, ReplaceLeading(shape, 0, BatchSizeAbove(stored, key))});
  };
  if (const Key truncated = DecodeKey(options.truncated_key()); !truncated.empty()) {
    for (const Key& key :
         {truncated, Sibling(truncated, "done"), Sibling(truncated, "terminated")}) {
      add(key, {1});
    }
  }
  if (options.pad_output()) add(kMask, {});
  absl::StatusOr<Schema> sampled = Schema::Create(std::move(fields), stored.structure());
  if (sampled.ok()) return sampled;
  return Error(Reason::kSchemaMismatch,
               "the marks of a batch do not fit into the schema: ", sampled.status().message());
}

absl::StatusOr<TableSchema::Marks> FindMarks(const Schema& sampled,
                                             const v1::TableOptions& options) {
  TableSchema::Marks marks;
  if (const Key truncated = DecodeKey(options.truncated_key()); !truncated.empty()) {
    marks.truncated = sampled.IndexOf(truncated);
    marks.done = sampled.IndexOf(Sibling(truncated, "done"));
    marks.terminated = sampled.IndexOf(Sibling(truncated, "terminated"));
  }
  if (const Key init = DecodeKey(options.init_key()); init == kIsInit) {
    marks.init = sampled.IndexOf(init);
  } else if (!init.empty()) {
    RR_ASSIGN_OR_RETURN(marks.init, Require(sampled, "init_key", options.init_key()));
  }
  if (options.pad_output()) marks.mask = sampled.IndexOf(kMask);
  for (const std::optional<size_t> index : {marks.truncated, marks.done, marks.init, marks.mask}) {
    RR_RETURN_IF_ERROR(CheckIsFlag(sampled, index));
  }
  return marks;
}

absl::Status CheckPriorityKey(const Schema& schema, const v1::TableOptions& options) {
  if (!options.has_priority_key()) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(const size_t index, Require(schema, "priority_key", options.priority_key()));
  const Field& field = schema.fields()[index];
  if (IsOneNumber(field)) return absl::OkStatus();
  return Error(Reason::kSchemaMismatch, "priority_key: key ", KeyName(field.key),
               " must be one real number, not ", TypeName(field.dtype, field.shape));
}

uint64_t Fingerprint(const Schema& schema) {
  std::string text;
  for (const Field& field : schema.fields()) {
    absl::StrAppend(&text, KeyName(field.key), TypeName(field.dtype, field.shape));
  }
  return XXH3_64bits(text.data(), text.size()) | 1;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const TableSchema>> TableSchema::Create(
    const Schema& declared, const v1::TableOptions& options) {
  const size_t slice_bytes = declared.record_bytes() * std::max<int64_t>(options.slice_len(), 1);
  if (options.has_max_bytes() && std::cmp_less(options.max_bytes(), slice_bytes)) {
    return Error(Reason::kSchemaMismatch, "max_bytes is ", options.max_bytes(),
                 ", less than one slice of ", slice_bytes, " bytes");
  }
  RR_ASSIGN_OR_RETURN(BoundaryColumns boundaries, FindBoundaries(declared, options));
  RR_RETURN_IF_ERROR(CheckPriorityKey(declared, options));
  RR_ASSIGN_OR_RETURN(Schema sampled, AddMarks(declared, options));
  RR_ASSIGN_OR_RETURN(const Marks marks, FindMarks(sampled, options));

  std::vector<Field> fields = declared.fields();
  std::vector<v1::Codec> codecs(fields.size());
  for (const v1::TableOptions::Compression& compression : options.compression()) {
    RR_ASSIGN_OR_RETURN(const size_t index, Require(declared, "compression", compression.key()));
    Field& field = fields[index];
    const size_t in_batch = *sampled.IndexOf(field.key);
    const bool is_mark = in_batch == marks.truncated || in_batch == marks.done ||
                         in_batch == marks.init || in_batch == marks.mask;
    if (IsText(field.dtype) || field.elements() <= 1 || is_mark || boundaries.Contains(index)) {
      return Error(Reason::kSchemaMismatch, "compression: key ", KeyName(field.key),
                   " must be several numbers, and no boundary or mark");
    }
    codecs[index] = compression.codec();
    field = {field.key, DType::kBytes, {}};
  }
  RR_ASSIGN_OR_RETURN(Schema stored,
                      Schema::Create(std::move(fields), *declared.structure().Empty()));
  return std::make_shared<const TableSchema>(
      TableSchema{declared, std::move(stored), std::move(codecs), std::move(sampled), marks,
                  std::move(boundaries), Fingerprint(declared)});
}

std::vector<Tensor> TableSchema::Compress(std::vector<Tensor> columns) const {
  if (std::ranges::count(codecs, v1::CODEC_UNSPECIFIED) == std::ssize(codecs)) return columns;
  for (size_t i = 0; i < columns.size(); ++i) {
    Tensor& column = columns[i];
    // A column that pointed into the message would keep its uncompressed bytes in memory.
    column = codecs[i] == v1::CODEC_UNSPECIFIED
                 ? Tensor(column.dtype(), column.shape(), column.bytes().Copy())
                 : Compress(i, std::move(column));
  }
  return columns;
}

Tensor TableSchema::Compress(size_t field, Tensor column) const {
  return codecs[field] == v1::CODEC_UNSPECIFIED ? std::move(column)
                                                : CompressRows(column, codecs[field]);
}

absl::StatusOr<Tensor> TableSchema::Decompress(size_t field, Tensor column) const {
  if (codecs[field] == v1::CODEC_UNSPECIFIED) return column;
  return DecompressRows(column, codecs[field], declared.fields()[field].dtype,
                        declared.fields()[field].shape);
}

size_t TableSchema::WorkFor(size_t bytes, int64_t records) const {
  const auto has = [&](v1::Codec codec) { return std::ranges::count(codecs, codec) > 0; };
  const size_t work_per_byte = has(v1::CODEC_ZSTD) ? 16 : has(v1::CODEC_LZ4) ? 3 : 1;
  return WorkOfCopying(bytes * work_per_byte, records);
}

}  // namespace replayring
