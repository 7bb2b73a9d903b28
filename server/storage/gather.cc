#include "server/storage/gather.h"

#include <algorithm>
#include <cstring>

#include "server/storage/column_source.h"

namespace replayring {

Gather::Gather(const Field& field, int64_t max_rows, int64_t run_length)
    : field_(&field), row_bytes_(field.bytes()) {
  // Growing a long list would take as long as many steps of the sample that fills it.
  const size_t runs = max_rows / std::max<int64_t>(run_length, 1);
  if (IsText(field.dtype) || run_length * row_bytes_ >= kMinDeferredBytes) {
    IsText(field.dtype) ? pages_.reserve(runs) : pinned_.Reserve(2 * runs);
    return;
  }
  Buffer buffer(max_rows * row_bytes_);
  out_ = buffer.data();
  copied_ = std::move(buffer).Freeze();
  max_copied_rows_ = max_rows;
}

Gather::Gather(const Field& field, int64_t rows, char* place)
    : field_(&field),
      row_bytes_(field.bytes()),
      copied_{nullptr, place},
      out_(place),
      max_copied_rows_(rows) {}

void Gather::StopCopying() {
  if (std::exchange(out_, nullptr) == nullptr) return;
  Settle();
  max_copied_rows_ = 0;
  copied_.size = rows_ * row_bytes_;
  pinned_ = std::move(copied_);
}

void Gather::Pin(const Block& block, const char* data, int64_t rows) {
  StopCopying();
  pinned_.Append(Bytes{block, data, rows * row_bytes_});
  rows_ += rows;
}

void Gather::Add(const Page& page, Range rows) {
  pages_.emplace_back(page, rows);
  rows_ += rows.size();
  if (page.block == nullptr) return;
  const size_t bytes = page.Start(rows.stop) - page.Start(rows.start) - rows.size() * row_bytes_;
  text_bytes_ += bytes;
  copied_text_bytes_ += sizeof(pages_[0]) + (bytes < rows.size() * kMinSharedBytes ? bytes : 0);
}

// All the lengths, then all the texts. Long texts stay where they are.
Rope Gather::JoinTexts() const {
  const auto for_each_row = [&](auto visit) {
    for (const auto& [page, rows] : pages_) {
      for (int64_t row = rows.start; row < rows.stop; ++row) {
        visit(page.block, page.block != nullptr ? page.Row(row) : absl::string_view());
      }
    }
  };
  const auto is_copied = [&](absl::string_view row) {
    return row.size() < row_bytes_ + kMinSharedBytes;
  };
  size_t size = rows_ * row_bytes_;
  for_each_row([&](const Block&, absl::string_view row) {
    if (!row.empty() && is_copied(row)) size += row.size() - row_bytes_;
  });
  Buffer buffer(size);
  char* lengths = buffer.data();
  char* texts = lengths + rows_ * row_bytes_;
  const Bytes whole = std::move(buffer).Freeze();
  Rope joined;
  const char* unlisted = whole.data;
  const auto list_copies = [&] {
    joined.Append(Bytes{whole.owner, unlisted, static_cast<size_t>(texts - unlisted)});
    unlisted = texts;
  };
  for_each_row([&](const Block& block, absl::string_view row) {
    row.empty() ? std::memset(lengths, 0, row_bytes_)
                : std::memcpy(lengths, row.data(), row_bytes_);
    lengths += row_bytes_;
    const absl::string_view text = row.substr(std::min(row_bytes_, row.size()));
    if (is_copied(row)) {
      texts = std::ranges::copy(text, texts).out;
    } else {
      list_copies();
      joined.Append(Bytes{block, text.data(), text.size()});
    }
  });
  list_copies();
  return joined;
}

std::vector<absl::string_view> Gather::Texts() const {
  std::vector<absl::string_view> texts;
  texts.reserve(rows_);
  for (const auto& [page, rows] : pages_) {
    for (int64_t row = rows.start; row < rows.stop; ++row)
      texts.push_back(page.block != nullptr ? page.Row(row).substr(row_bytes_) : "");
  }
  return texts;
}

Tensor Gather::Finish() && {
  StopCopying();
  Rope bytes = IsText(field_->dtype) ? JoinTexts() : std::move(pinned_);
  return {field_->dtype, field_->ShapeUnder({rows_}), std::move(bytes)};
}

}  // namespace replayring
