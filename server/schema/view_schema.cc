#include "server/schema/view_schema.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/wire/codec.h"
#include "common/wire/table_rules.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

const Key kDone = {"next", "done"};
const Key kIsInit = {"is_init"};
const Key kMask = {"collector", "mask"};
const Key kTrajectoryIds = {"collector", "traj_ids"};
const Key kEpisode = {"episode"};

absl::Status CheckIsFlag(const Schema& schema, std::optional<size_t> index) {
  if (!index || !IsText(schema.fields()[*index].dtype)) return absl::OkStatus();
  const Field& field = schema.fields()[*index];
  return Error(Reason::kSchemaMismatch, "key ", KeyName(field.key),
               " serves as a flag, so it must be bool or a number, not ", DTypeName(field.dtype));
}

absl::StatusOr<std::vector<size_t>> FindEndFlags(const Schema& schema,
                                                 const v1::TableOptions& options) {
  if (options.has_end_key()) {
    RR_ASSIGN_OR_RETURN(const size_t index, RequireKey(schema, "end_key", options.end_key()));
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

absl::StatusOr<ViewSchema::Marks> FindMarks(const Schema& sampled,
                                            const v1::TableOptions& options) {
  ViewSchema::Marks marks;
  if (const Key truncated = DecodeKey(options.truncated_key()); !truncated.empty()) {
    marks.truncated = sampled.IndexOf(truncated);
    marks.done = sampled.IndexOf(Sibling(truncated, "done"));
    marks.terminated = sampled.IndexOf(Sibling(truncated, "terminated"));
  }
  if (const Key init = DecodeKey(options.init_key()); init == kIsInit) {
    marks.init = sampled.IndexOf(init);
  } else if (!init.empty()) {
    RR_ASSIGN_OR_RETURN(marks.init, RequireKey(sampled, "init_key", options.init_key()));
  }
  if (options.pad_output()) marks.mask = sampled.IndexOf(kMask);
  for (const std::optional<size_t> index : {marks.truncated, marks.done, marks.init, marks.mask}) {
    RR_RETURN_IF_ERROR(CheckIsFlag(sampled, index));
  }
  return marks;
}

// Nothing if the option is not given.
absl::StatusOr<std::optional<size_t>> FindOneNumber(const Schema& schema, const char* option,
                                                    const v1::Key& key) {
  if (key.path().empty()) return std::nullopt;
  RR_ASSIGN_OR_RETURN(const size_t index, RequireKey(schema, option, key));
  const Field& field = schema.fields()[index];
  if (IsOneNumber(field)) return index;
  return Error(Reason::kSchemaMismatch, option, ": key ", KeyName(field.key),
               " must be one real number, not ", field.Type());
}

}  // namespace

absl::StatusOr<BoundaryColumns> FindEpisodeEnds(const TableSchema& table,
                                                const v1::TableOptions& options) {
  const Schema& schema = table.declared;
  BoundaryColumns columns;
  RR_ASSIGN_OR_RETURN(columns.end_flags, FindEndFlags(schema, options));
  if (options.has_traj_key()) {
    RR_ASSIGN_OR_RETURN(columns.trajectory_id, RequireKey(schema, "traj_key", options.traj_key()));
  } else if (!options.has_end_key() && options.end_keys().empty()) {
    columns.trajectory_id = schema.IndexOf(kTrajectoryIds);
    if (!columns.trajectory_id) columns.trajectory_id = schema.IndexOf(kEpisode);
  }
  if (!columns.trajectory_id && columns.end_flags.empty()) {
    return Error(Reason::kSchemaMismatch, "the table needs a boundary key: one of ",
                 KeyList({kDone, kTrajectoryIds, kEpisode}), ", or end_key, end_keys or traj_key",
                 options.has_slice_len() ? ", or cross_episodes to do without" : "",
                 ". The schema has ", KeyList(schema.keys()));
  }
  // TorchRL cuts at this key whatever init_key says.
  columns.init_flag = schema.IndexOf(kIsInit);
  RR_RETURN_IF_ERROR(CheckIsFlag(schema, columns.init_flag));
  for (const size_t index : columns.end_flags) RR_RETURN_IF_ERROR(CheckIsFlag(schema, index));
  for (const size_t index : columns.All()) RR_RETURN_IF_ERROR(table.CheckIsPlain(index));
  return columns;
}

absl::StatusOr<BoundaryColumns> FindBoundaries(const TableSchema& table,
                                               const v1::TableOptions& options) {
  if (HasBoundaries(options)) return FindEpisodeEnds(table, options);
  // Transitions need these keys only for n-step returns, but a wrong one should show at once.
  if (NamesBoundaries(options)) RR_RETURN_IF_ERROR(FindEpisodeEnds(table, options).status());
  return BoundaryColumns();
}

absl::StatusOr<ViewSchema> ViewSchema::Create(std::shared_ptr<const TableSchema> table,
                                              const v1::TableOptions& options) {
  const Schema& declared = table->declared;
  RR_ASSIGN_OR_RETURN(BoundaryColumns boundaries, FindBoundaries(*table, options));
  RR_ASSIGN_OR_RETURN(const auto priority,
                      FindOneNumber(declared, "priority_key", options.priority_key()));
  RR_ASSIGN_OR_RETURN(const auto version,
                      FindOneNumber(declared, "version_key", options.version_key()));
  RR_ASSIGN_OR_RETURN(Schema sampled, AddMarks(declared, options));
  RR_ASSIGN_OR_RETURN(const Marks marks, FindMarks(sampled, options));
  for (const std::optional<size_t> mark : {marks.truncated, marks.done, marks.init, marks.mask}) {
    const auto stored = mark ? declared.IndexOf(sampled.fields()[*mark].key) : std::nullopt;
    if (stored) RR_RETURN_IF_ERROR(table->CheckIsPlain(*stored));
  }
  return ViewSchema{std::move(table),      std::move(sampled), marks,
                    std::move(boundaries), priority,           version};
}

}  // namespace replayring
