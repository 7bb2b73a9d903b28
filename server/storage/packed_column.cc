#include "server/storage/packed_column.h"

#include <algorithm>
#include <utility>

namespace replayring {
namespace {

// An update copies the rest of the pages that it touches, so they are small.
constexpr size_t kMaxPageBytes = size_t{16} << 10;
// Rows that arrive one at a time get a page for about this many bytes, or this many rows.
constexpr size_t kOpenPageBytes = 4096;
constexpr size_t kOpenPageRows = 16;

// `bytes` for `rows` rows that are known, and room for later ones.
size_t PageCapacity(size_t bytes, size_t rows, size_t spare_rows) {
  const size_t each = bytes / rows;
  // A large row loses less to a block of its own than it would to a half-empty page.
  if (each * kOpenPageRows > 2 * kMaxPageBytes) return bytes;
  const size_t wanted = std::max(kOpenPageRows, kOpenPageBytes / each);
  return std::max(bytes, each * std::min(wanted, rows + spare_rows));
}

}  // namespace

template <typename Visitor>
void PackedColumn::VisitParts(Range positions, Visitor visit) const {
  auto page = pages_.upper_bound(positions.start);
  if (page != pages_.begin()) --page;
  for (; positions.size() > 0 && page != pages_.end() && page->first < positions.stop; ++page) {
    const int64_t first = page->first;
    const Range part = positions.Within({first, first + page->second.rows});
    if (part.size() == 0) continue;
    if (part.start > positions.start) visit(Page(), Range{0, part.start - positions.start});
    visit(page->second, Range{part.start - first, part.stop - first});
    positions.start = part.stop;
  }
  if (positions.size() > 0) visit(Page(), Range{0, positions.size()});
}

absl::Status PackedColumn::Pack(const NewRows& rows, int64_t spare_rows, BlockPool& pool,
                                MemoryUse use) {
  const auto [start, stop] = rows.positions;
  Page* page = nullptr;
  if (auto before = pages_.lower_bound(start); before != pages_.begin()) {
    --before;
    if (before->first + before->second.rows == start) page = &before->second;
  }
  for (int64_t position = start; position < stop; ++position) {
    const size_t size = rows.size_of(position);
    if (page == nullptr || !page->Fits(size)) {
      size_t bytes = size + Page::kBytesPerRow;
      int64_t next = position + 1;
      for (; next < stop; ++next) {
        const size_t more = rows.size_of(next) + Page::kBytesPerRow;
        if (bytes + more > kMaxPageBytes) break;
        bytes += more;
      }
      const size_t capacity = PageCapacity(bytes, next - position, next == stop ? spare_rows : 0);
      RR_ASSIGN_OR_RETURN(Block block, pool.Allocate(capacity, use));
      page = &(pages_[position] = {std::move(block), static_cast<uint32_t>(capacity)});
    }
    rows.copy(position, page->Add(size));
  }
  return absl::OkStatus();
}

absl::Status PackedColumn::Append(const SourceRows& rows, int64_t held, BlockPool& pool,
                                  MemoryUse use, DeferredCopies& copies) {
  const int64_t to_row = rows.first_row - rows.position;
  const auto size_of = [&](int64_t at) {
    return lengths_bytes_ + rows.source.TextBytes(at + to_row);
  };
  const auto copy = [&](int64_t at, char* out) {
    rows.source.CopyRows(at + to_row, 1, out, copies);
  };
  return Pack({rows.positions(), size_of, copy}, held / 8, pool, use);
}

absl::Status PackedColumn::Reserve(Range positions, BlockPool& pool) {
  // Pages come with the rows' values. This refuses a count of rows that could never fit.
  const size_t rows = std::min<size_t>(positions.size(), size_t{1} << 32);
  return pool.budget().CheckRoom(rows * lengths_bytes_, MemoryUse::Growth());
}

int64_t PackedColumn::DropBefore(int64_t position) {
  while (!pages_.empty() && pages_.begin()->first + pages_.begin()->second.rows <= position) {
    pages_.erase(pages_.begin());
  }
  return pages_.empty() ? position : pages_.begin()->first + pages_.begin()->second.rows;
}

void PackedColumn::DropFrom(int64_t position) {
  pages_.erase(pages_.lower_bound(position), pages_.end());
  if (pages_.empty()) return;
  auto& [first, last] = *pages_.rbegin();
  last.rows = std::min<int64_t>(last.rows, position - first);
}

void PackedColumn::Overwrite(const SourceRows& rows, BlockPool& pool) {
  // The pages at the two ends are packed again, with the rows of theirs that stay.
  const auto [start, stop] = rows.positions();
  std::pair<int64_t, Page> left{start, {}};
  std::pair<int64_t, Page> right{stop, {}};
  auto page = pages_.upper_bound(start);
  if (page != pages_.begin() && std::prev(page)->first + std::prev(page)->second.rows > start) {
    left = *--page;
  }
  for (; page != pages_.end() && page->first < stop; page = pages_.erase(page)) right = *page;
  const Range all{left.first, std::max(stop, right.first + right.second.rows)};
  const bool is_before_hole = page == pages_.end() || page->first > all.stop;

  const int64_t to_row = rows.first_row - rows.position;
  const auto is_new = [&](int64_t at) { return rows.position <= at && at < rows.positions().stop; };
  const auto old_row = [&](int64_t at) {
    const auto& [first, old] = at < rows.position ? left : right;
    return old.Row(at - first);
  };
  DeferredCopies copies;
  const auto size_of = [&](int64_t at) {
    return is_new(at) ? lengths_bytes_ + rows.source.TextBytes(at + to_row) : old_row(at).size();
  };
  const auto copy = [&](int64_t at, char* out) {
    is_new(at) ? rows.source.CopyRows(at + to_row, 1, out, copies)
               : void(std::ranges::copy(old_row(at), out));
  };
  const int64_t spare_rows =
      is_before_hole && !pages_.empty() ? (start - pages_.begin()->first) / 8 : 0;
  RR_CHECK(Pack({all, size_of, copy}, std::max<int64_t>(spare_rows, 0), pool, MemoryUse::Admitted())
               .ok());
  copies.Run();
}

size_t PackedColumn::TextBytes(Range positions) const {
  size_t bytes = 0;
  VisitParts(positions, [&](const Page& page, Range rows) {
    if (page.block == nullptr) return;
    bytes += page.Start(rows.stop) - page.Start(rows.start) - rows.size() * lengths_bytes_;
  });
  return bytes;
}

void PackedColumn::Read(Range positions, Gather& gather) const {
  VisitParts(positions, [&](const Page& page, Range rows) { gather.Add(page, rows); });
}

}  // namespace replayring
