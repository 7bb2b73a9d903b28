#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "server/records/record_store.h"
#include "server/storage/gather.h"

namespace replayring {

// Gathers some fields of slices of a store's records. Under the table's lock it only pins or copies
// what is short, in as many steps as its caller likes. It builds the tensors outside the lock.
class RecordReader {
 public:
  // For up to `slices` slices of up to `length` records. If `pads`, a shorter slice repeats its
  // last.
  RecordReader(std::shared_ptr<const TableSchema> schema, std::vector<size_t> fields,
               int64_t slices, int64_t length, bool pads = false);

  // What adding a slice costs, as StepLock counts it.
  static size_t CostOfSlice(const Schema& stored, std::span<const size_t> fields, int64_t length,
                            bool pads);

  void Add(RecordStore& store, std::span<const Slice> slices);

  size_t bytes() const;
  size_t copied_text_bytes() const;

  // One tensor for each field, with compressed ones as they are stored.
  std::vector<Tensor> Finish() &&;

 private:
  std::shared_ptr<const TableSchema> schema_;
  std::vector<size_t> fields_;
  int64_t pad_to_;
  std::vector<Gather> gathers_;
};

// The boundaries of records that are held, which must be few enough for one write.
Boundaries ReadBoundaries(RecordStore& store, const Slice& slice);

}  // namespace replayring
