#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "common/tensor/tensor.h"
#include "server/storage/range.h"

namespace replayring {

// Under a table's lock, fewer bytes than this are copied at once. Noting them down to be copied
// later would take as long.
inline constexpr size_t kMinDeferredBytes = 512;

// Copies that are planned under a lock and made outside it.
class DeferredCopies {
 public:
  // `source` and `out` must stay valid until Run.
  void Add(const Rope& source, size_t offset, size_t size, char* out);
  void Run();

  bool empty() const { return copies_.empty(); }

 private:
  struct Copy {
    const Rope* source;
    size_t offset;
    size_t size;
    char* out;
  };
  std::vector<Copy> copies_;
};

// A tensor whose rows are on their way into a column.
class ColumnSource {
 public:
  // The first dimension counts the rows.
  explicit ColumnSource(Tensor tensor);

  const Tensor& tensor() const { return tensor_; }

  // The bytes of the texts in some rows, which is 0 for numbers.
  size_t TextBytes(int64_t first, int64_t count = 1) const {
    return text_offsets_.empty() ? 0 : text_offsets_[first + count] - text_offsets_[first];
  }

  // Those of a tensor of only these rows.
  Rope BytesOf(int64_t first, int64_t count) const;
  // A row of text is copied as its lengths and then its texts, so `count` must be 1 for text.
  void CopyRows(int64_t first, int64_t count, char* out, DeferredCopies& copies) const;

 private:
  Tensor tensor_;
  size_t row_bytes_;
  // Where each row's texts start, and where the last one's end.
  std::vector<size_t> text_offsets_;
};

// Rows of a source, and the position in a column from which they go.
struct SourceRows {
  Range positions() const { return {position, position + count}; }

  int64_t position;
  int64_t count;
  const ColumnSource& source;
  int64_t first_row;
};

}  // namespace replayring
