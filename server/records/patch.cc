#include "server/records/patch.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "common/base/limits.h"
#include "common/tensor/select.h"
#include "common/wire/table_rules.h"

namespace replayring {

absl::StatusOr<std::vector<Handle>> ReadHandles(const Tensor& handles) {
  const Shape& shape = handles.shape();
  if (handles.dtype() != DType::kInt64 || shape.size() != 2 || shape[1] != 2) {
    return Error(Reason::kBadRequest, "handles must be int64[n, 2], not ",
                 TypeName(handles.dtype(), shape));
  }
  if (shape[0] > kMaxRecordsPerCall) {
    return Error(Reason::kTooLarge, "there are ", shape[0], " handles; the limit is ",
                 kMaxRecordsPerCall);
  }
  static_assert(sizeof(Handle) == 2 * sizeof(int64_t));
  std::vector<Handle> result(shape[0]);
  handles.bytes().CopyTo(0, handles.bytes().size(), reinterpret_cast<char*>(result.data()));
  return result;
}

Stream* Resolve(const RecordStore& store, const Handle& handle) {
  Stream* stream = store.streams().FindById(handle.stream_id);
  return stream != nullptr && stream->ring.Holds(handle.position) ? stream : nullptr;
}

absl::StatusOr<Patch> Patch::Create(std::shared_ptr<const TableSchema> schema,
                                    const UpdateRequest& request) {
  Patch patch;
  patch.schema_ = std::move(schema);
  RR_ASSIGN_OR_RETURN(patch.handles_, ReadHandles(request.handles));
  absl::Status status;
  request.values.Visit([&](const Key& key, const TensorDict::Value& value) {
    if (const auto* leaf = std::get_if<Tensor>(&value)) status.Update(patch.AddField(key, *leaf));
    if (std::holds_alternative<NonTensor>(value)) {
      status.Update(Error(Reason::kBadRequest, "key ", KeyName(key),
                          ": a patch needs one value for each handle"));
    }
  });
  RR_RETURN_IF_ERROR(status);
  if (request.mask) RR_RETURN_IF_ERROR(patch.SetMask(*request.mask));
  RR_RETURN_IF_ERROR(patch.SetVersions(request));
  if (patch.fields_.empty()) return Error(Reason::kBadRequest, "the patch has no keys");
  for (size_t i = 0; !patch.element_mask_ && i < patch.fields_.size(); ++i) {
    if (patch.schema_->codecs[patch.fields_[i]] == v1::CODEC_UNSPECIFIED) continue;
    patch.sources_[i] =
        ColumnSource(patch.schema_->Compress(patch.fields_[i], patch.sources_[i].tensor()));
  }
  return patch;
}

size_t Patch::WorkOf(const TableSchema& schema, const UpdateRequest& request) {
  size_t bytes = 0;
  for (const auto& [key, leaf] : request.values.Leaves()) bytes += leaf.bytes().size();
  return schema.WorkFor(bytes, request.handles.num_elements());
}

absl::Status Patch::AddField(const Key& key, const Tensor& values) {
  const Schema& schema = schema_->declared;
  const std::optional<size_t> index = schema.IndexOf(key);
  if (!index) return schema.Unknown(key);
  if (schema_->unpatchable.contains(*index)) {
    return Error(Reason::kBadRequest, "key ", KeyName(key),
                 " is in next_of or frame_stack, so it cannot be patched");
  }
  RR_ASSIGN_OR_RETURN(Tensor column, schema.Column(*index, values, {std::ssize(handles_)}));
  const ColumnSource& source = sources_.emplace_back(std::move(column));
  fields_.push_back(*index);
  for (int64_t row = 0; IsText(values.dtype()) && row < std::ssize(handles_); ++row) {
    if (source.TextBytes(row) > kMaxRecordBytes) {
      return Error(Reason::kTooLarge, "key ", KeyName(key), " has ", source.TextBytes(row),
                   " bytes in one record; the limit is ", kMaxRecordBytes);
    }
  }
  return absl::OkStatus();
}

absl::Status Patch::SetMask(const Tensor& mask) {
  const Shape& shape = mask.shape();
  if (mask.dtype() != DType::kBool || !StartsWith(shape, {std::ssize(handles_)})) {
    return Error(Reason::kBadRequest, "the mask must be bool with one row for each of the ",
                 handles_.size(), " handles, not ", TypeName(mask.dtype(), shape));
  }
  if (handles_.empty()) return absl::OkStatus();
  const size_t per_row = mask.num_elements() / handles_.size();
  for (size_t i = 0; per_row != 1 && i < fields_.size(); ++i) {
    if (!StartsWith(sources_[i].tensor().shape(), shape)) {
      return Error(Reason::kBadRequest, "the mask's shape ", ShapeName(shape),
                   " is not the start of ", ShapeName(sources_[i].tensor().shape()),
                   ", that of key ", KeyName(schema_->stored.fields()[fields_[i]].key));
    }
  }
  const Bytes flags = mask.bytes().Flatten();
  for (size_t row = 0; row < handles_.size(); ++row) {
    row_mask_.push_back(AnyNonZero(DType::kBool, flags.data + row * per_row, per_row));
  }
  if (per_row > 1) element_mask_ = mask;
  return absl::OkStatus();
}

absl::Status Patch::SetVersions(const UpdateRequest& request) {
  const Key& key = request.version_key;
  if (key.empty() && !request.versions && !request.require_newer) return absl::OkStatus();
  if (key.empty() || !request.versions) {
    return Error(Reason::kBadRequest, "a versioned update needs both version_key and version");
  }
  const std::optional<size_t> index = schema_->stored.IndexOf(key);
  if (!index) return WithContext(schema_->stored.Unknown(key), "version_key");
  const Field& field = schema_->declared.fields()[*index];
  if (!IsOneNumber(field)) {
    return Error(Reason::kBadRequest, "version_key: key ", KeyName(key),
                 " must be one real number, not ", TypeName(field.dtype, field.shape));
  }
  if (std::ranges::find(fields_, *index) != fields_.end()) {
    return Error(Reason::kBadRequest, "version_key ", KeyName(key), " must not be in the patch");
  }
  const int64_t count = std::ssize(handles_);
  const Tensor& versions = *request.versions;
  const bool is_list = versions.shape() == Shape{count};
  RR_RETURN_IF_ERROR(
      AddField(key, is_list ? versions.Reshape(field.ShapeUnder({count})) : versions));
  versioned_ = true;
  versions_ = versions.bytes().Flatten();
  require_newer_ = request.require_newer;
  for (int64_t row = 0; row < count; ++row) {
    if (std::isnan(Version(versions_, row).real())) {
      return Error(Reason::kBadRequest, "a version must not be NaN");
    }
  }
  return absl::OkStatus();
}

Scalar Patch::Version(const Bytes& versions, int64_t row) const {
  const DType dtype = sources_.back().tensor().dtype();
  return Scalar::Load(dtype, versions.data + row * ItemSize(dtype));
}

std::vector<Patch::Hit> Patch::FindHits(const RecordStore& store, StepLock& lock) const {
  std::vector<Hit> hits;
  hits.reserve(handles_.size());
  for (int64_t row = 0; row < std::ssize(handles_); ++row) {
    Stream* stream = Resolve(store, handles_[row]);
    if (stream != nullptr && (row_mask_.empty() || row_mask_[row])) {
      hits.push_back({stream, handles_[row].position, row});
    }
    lock.Spend(row % 2);
  }
  return hits;
}

// Leaves them in order of slot and position.
void Patch::KeepOneHitOfEachRecord(std::vector<Hit>& hits, Outcomes& outcomes) const {
  std::ranges::sort(
      hits, {}, [](const Hit& hit) { return std::tuple(hit.stream->slot, hit.position, hit.row); });
  std::vector<Hit> winners;
  winners.reserve(hits.size());
  for (const Hit& hit : hits) {
    outcomes[hit.row] = versioned_ ? kLostToVersion : kApplied;
    if (winners.empty() || winners.back().stream != hit.stream ||
        winners.back().position != hit.position) {
      winners.push_back(hit);
    } else if (!versioned_ || Version(versions_, hit.row).real() >=
                                  Version(versions_, winners.back().row).real()) {
      winners.back() = hit;
    }
  }
  hits = std::move(winners);
}

RecordReader Patch::ReadRecords(RecordStore& store, std::span<const size_t> fields,
                                const std::vector<Hit>& hits, StepLock& lock) const {
  RecordReader reader(schema_, {fields.begin(), fields.end()}, std::ssize(hits), 1);
  for (const Hit& hit : hits) {
    const Slice record{hit.stream->slot, {hit.position, hit.position + 1}};
    reader.Add(store, {&record, 1});
    lock.Spend(fields.size());
  }
  return reader;
}

void Patch::KeepNewerVersions(const Tensor& stored, std::vector<Hit>& hits,
                              Outcomes& outcomes) const {
  const Bytes stored_versions = stored.bytes().Flatten();
  for (int64_t i = 0; i < std::ssize(hits); ++i) {
    const long double offered = Version(versions_, hits[i].row).real();
    const long double held = Version(stored_versions, i).real();
    if (require_newer_ ? offered > held : offered >= held) outcomes[hits[i].row] = kApplied;
  }
  std::erase_if(hits, [&](const Hit& hit) { return outcomes[hit.row] != kApplied; });
}

// One for each row of the patch. Any record stands in for the rows that will not be written.
std::vector<Patch::Hit> Patch::InOrderOfRow(const std::vector<Hit>& hits) const {
  std::vector<Hit> rows(handles_.size(), hits.front());
  for (const Hit& hit : hits) rows[hit.row] = hit;
  return rows;
}

// The patch where the mask is true, and the stored values elsewhere.
absl::StatusOr<std::vector<ColumnSource>> Patch::Blend(const std::vector<Tensor>& stored) const {
  std::vector<ColumnSource> sources;
  for (size_t i = 0; i < stored.size(); ++i) {
    RR_ASSIGN_OR_RETURN(const Tensor plain, schema_->Decompress(fields_[i], stored[i]));
    RR_ASSIGN_OR_RETURN(Tensor blended, Select(*element_mask_, sources_[i].tensor(), plain));
    sources.emplace_back(schema_->Compress(fields_[i], std::move(blended)));
  }
  if (versioned_) sources.push_back(sources_.back());
  return sources;
}

// Neighbours become one target, up to a size that is copied within a step.
std::vector<Overwrite::Target> Patch::JoinHits(const std::vector<Hit>& hits) const {
  constexpr size_t kMaxTargetBytes = size_t{1} << 20;
  size_t bytes = 1;
  for (const ColumnSource& source : sources_) bytes += source.tensor().bytes().size();
  const auto max_rows = static_cast<int64_t>(kMaxTargetBytes * handles_.size() / bytes);
  std::vector<Overwrite::Target> targets;
  for (const Hit& hit : hits) {
    Placement* last = targets.empty() ? nullptr : &targets.back().rows;
    if (last != nullptr && last->stream == hit.stream && last->first_row + last->count == hit.row &&
        targets.back().positions().stop == hit.position && last->count < max_rows) {
      ++last->count;
    } else {
      targets.push_back({{hit.stream, hit.row, 1}, hit.position});
    }
  }
  return targets;
}

absl::StatusOr<Outcomes> Patch::ApplyTo(RecordStore& store, StepLock& lock) const {
  Outcomes outcomes;
  std::vector<Hit> hits = FindHits(store, lock);
  lock.Unlocked([&] {
    outcomes.resize(handles_.size(), kSkipped);
    KeepOneHitOfEachRecord(hits, outcomes);
  });
  if (versioned_) {
    RecordReader versions = ReadRecords(store, std::span(fields_).last(1), hits, lock);
    lock.Unlocked(
        [&] { KeepNewerVersions(std::move(versions).Finish()->front(), hits, outcomes); });
  }
  if (hits.empty()) return outcomes;

  absl::StatusOr<std::vector<ColumnSource>> blended = std::vector<ColumnSource>();
  if (element_mask_) {
    RecordReader stored = ReadRecords(store, masked_fields(), InOrderOfRow(hits), lock);
    RR_RETURN_IF_ERROR(CheckBatchBytes("the records under the mask", stored.bytes()));
    lock.Unlocked([&] { blended = Blend(*std::move(stored).Finish()); });
    RR_RETURN_IF_ERROR(blended.status());
  }
  std::vector<Overwrite::Target> targets;
  lock.Unlocked([&] { targets = JoinHits(hits); });
  RR_RETURN_IF_ERROR(
      Overwrite(store, fields_, element_mask_ ? *blended : sources_, targets).Run(lock));
  return outcomes;
}

absl::StatusOr<std::vector<PlacedRows>> Patch::ApplyWithin(std::span<const Slice> slices,
                                                           RecordStore& store,
                                                           StepLock& lock) const {
  const auto is_outside = [&](const Hit& hit) {
    const auto slice =
        std::ranges::upper_bound(slices, std::pair(hit.stream->slot, hit.position), {},
                                 [](const Slice& s) { return std::pair(s.slot, s.records.stop); });
    return slice == slices.end() || slice->slot != hit.stream->slot ||
           slice->records.start > hit.position;
  };
  std::vector<Hit> hits = FindHits(store, lock);
  std::vector<Overwrite::Target> targets;
  lock.Unlocked([&] {
    std::erase_if(hits, is_outside);
    Outcomes outcomes(handles_.size(), kSkipped);
    KeepOneHitOfEachRecord(hits, outcomes);
    targets = JoinHits(hits);
  });
  RR_RETURN_IF_ERROR(Overwrite(store, fields_, sources_, targets).Run(lock));
  return targets;
}

}  // namespace replayring
