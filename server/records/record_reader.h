#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "server/records/frame_gather.h"
#include "server/records/record_store.h"
#include "server/storage/gather.h"

namespace replayring {

// A longer run is pinned even if it has a place, so that it is copied outside the lock.
inline constexpr size_t kMaxPlacedRunBytes = 8192;

// Gathers some fields of slices of a store's records. Under the table's lock it only pins or copies
// what is short, in as many steps as its caller likes. It builds the tensors outside the lock.
class RecordReader {
 public:
  // For about `slices` slices of up to `length` records. A field that has one of
  // `places` is copied straight there, and then all slices must be that many and that long.
  RecordReader(std::shared_ptr<const TableSchema> schema, std::vector<size_t> fields,
               int64_t slices, int64_t length, std::span<char* const> places = {});

  // For a checkpoint, which saves shared frames as they are stored.
  static RecordReader WithLinks(std::shared_ptr<const TableSchema> schema,
                                std::vector<size_t> fields, int64_t length);

  // What adding a slice costs, as StepLock counts it.
  static size_t CostOfSlice(const TableSchema& schema, std::span<const size_t> fields,
                            int64_t length);

  void Add(RecordStore& store, std::span<const Slice> slices) { Add(store, slices, {}, {}); }
  // Field number i comes from `later`, which are of the same streams, if is_later[i].
  void Add(RecordStore& store, std::span<const Slice> slices, std::span<const Slice> later,
           const std::vector<bool>& is_later);

  size_t bytes() const;
  size_t copied_text_bytes() const;

  // One tensor for each field, with compressed ones as they are stored. Only shared frames that
  // are damaged make it fail.
  absl::StatusOr<std::vector<Tensor>> Finish() &&;

 private:
  std::shared_ptr<const TableSchema> schema_;
  std::vector<size_t> fields_;
  std::vector<std::variant<Gather, FrameGather>> gathers_;
};

// These are for plain fields of records that are held, and few enough for one step. A field of
// `schema` that the store has yet to get has its default.
Boundaries ReadBoundaries(RecordStore& store, const TableSchema& schema,
                          const BoundaryColumns& columns, std::span<const Slice> slices);
Tensor ReadField(RecordStore& store, const TableSchema& schema, size_t field,
                 std::span<const Slice> slices);

}  // namespace replayring
