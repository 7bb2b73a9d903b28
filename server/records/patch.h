#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/records/overwrite.h"
#include "server/records/record_reader.h"

namespace replayring {

struct Handle {
  uint64_t stream_id;
  int64_t position;
};

// From int64 [n, 2].
absl::StatusOr<std::vector<Handle>> ReadHandles(const Tensor& handles);

// The stream that holds the handle's record, or null if it is stale.
Stream* Resolve(const RecordStore& store, const Handle& handle);

// One Outcome for each handle.
using Outcomes = std::string;
enum Outcome : char { kSkipped = 0, kApplied = 1, kLostToVersion = 2 };

// service.proto describes the fields.
struct UpdateRequest {
  Tensor handles;
  TensorDict values;
  std::optional<Tensor> mask;
  Key version_key;
  std::optional<Tensor> versions;
  bool require_newer = false;
};

// An update, checked whole before the table's lock is taken.
class Patch {
 public:
  static absl::StatusOr<Patch> Create(std::shared_ptr<const TableSchema> schema,
                                      const UpdateRequest& request);

  // That of creating and applying one, in bytes copied.
  static size_t WorkOf(const TableSchema& schema, const UpdateRequest& request);

  const std::vector<size_t>& fields() const { return fields_; }

  // If it fails, no record has changed. It works in steps, between which records may be read but
  // not written or evicted.
  absl::StatusOr<Outcomes> ApplyTo(RecordStore& store, StepLock& lock) const;
  // The same for only the records of these slices, which are in order of slot and position. It
  // needs no mask and no versions, and returns which rows went where.
  absl::StatusOr<std::vector<PlacedRows>> ApplyWithin(std::span<const Slice> slices,
                                                      RecordStore& store, StepLock& lock) const;
  // As they are stored, one for each field.
  const std::vector<ColumnSource>& sources() const { return sources_; }

 private:
  // A handle whose record is held.
  struct Hit {
    Stream* stream;
    int64_t position;
    int64_t row;
  };

  Patch() = default;

  absl::Status AddField(const Key& key, const Tensor& values);
  absl::Status SetMask(const Tensor& mask);
  absl::Status SetVersions(const UpdateRequest& request);

  std::vector<Hit> FindHits(const RecordStore& store, StepLock& lock) const;
  void KeepOneHitOfEachRecord(std::vector<Hit>& hits, Outcomes& outcomes) const;
  RecordReader ReadRecords(RecordStore& store, std::span<const size_t> fields,
                           const std::vector<Hit>& hits, StepLock& lock) const;
  void KeepNewerVersions(const Tensor& stored, std::vector<Hit>& hits, Outcomes& outcomes) const;
  std::vector<Hit> InOrderOfRow(const std::vector<Hit>& hits) const;
  absl::StatusOr<std::vector<ColumnSource>> Blend(const std::vector<Tensor>& stored) const;
  std::vector<Overwrite::Target> JoinHits(const std::vector<Hit>& hits) const;
  std::span<const size_t> masked_fields() const {
    return std::span(fields_).first(fields_.size() - (versioned_ ? 1 : 0));
  }
  Scalar Version(const Bytes& versions, int64_t row) const;

  std::shared_ptr<const TableSchema> schema_;
  std::vector<Handle> handles_;
  // The version's field, if any, comes last.
  std::vector<size_t> fields_;
  std::vector<ColumnSource> sources_;
  // Whether the mask leaves anything of each row. Empty without a mask.
  std::vector<bool> row_mask_;
  // A mask that reaches inside the records.
  std::optional<Tensor> element_mask_;
  bool versioned_ = false;
  Bytes versions_;
  bool require_newer_ = false;
};

}  // namespace replayring
