#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/base/scattered_copier.h"
#include "common/tensor/schema.h"
#include "server/storage/page.h"
#include "server/storage/range.h"

namespace replayring {

// Rows of one field that are read from columns, on their way to becoming one tensor. Adding them
// only pins their blocks, unless they are so short that copying them is cheaper.
class Gather {
 public:
  // For about `max_rows` rows at most, which come in runs of about `run_length`.
  Gather(const Field& field, int64_t max_rows, int64_t run_length);
  // Copies exactly `rows` rows of numbers to `place`, where the tensor then points.
  Gather(const Field& field, int64_t rows, char* place);

  // Rows of numbers, at `data` in the block. They must not change before Settle.
  void Add(const Block& block, const char* data, int64_t rows) {
    if (rows_ + rows > max_copied_rows_) return Pin(block, data, rows);
    copier_.Add(out_ + rows_ * row_bytes_, data, rows * row_bytes_);
    rows_ += rows;
  }
  void Settle() { copier_.Finish(); }
  // Rows of text. A page without a block stands for empty ones.
  void Add(const Page& page, Range rows);
  // Rows that have no bytes.
  void AddEmpty(int64_t rows) { rows_ += rows; }

  size_t bytes() const { return rows_ * row_bytes_ + text_bytes_; }
  // Roughly, the bytes of text that Finish will copy.
  size_t copied_text_bytes() const { return copied_text_bytes_; }

  // It needs no lock.
  Tensor Finish() &&;
  // In place of that, for text of one element a row. They are good for as long as this is.
  std::vector<absl::string_view> Texts() const;

 private:
  Rope JoinTexts() const;
  void StopCopying();
  void Pin(const Block& block, const char* data, int64_t rows);

  const Field* field_;
  size_t row_bytes_;
  int64_t rows_ = 0;
  // Only one of the buffer, the rope and the pages is in use.
  Bytes copied_;
  char* out_ = nullptr;
  // 0 once there is no buffer.
  int64_t max_copied_rows_ = 0;
  ScatteredCopier copier_;
  Rope pinned_;
  std::vector<std::pair<Page, Range>> pages_;
  size_t text_bytes_ = 0;
  size_t copied_text_bytes_ = 0;
};

}  // namespace replayring
