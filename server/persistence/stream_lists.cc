#include "server/persistence/stream_lists.h"

#include <xxhash.h>

#include <cstddef>
#include <optional>

#include "server/persistence/frames.h"
#include "server/persistence/manifest.h"
#include "server/persistence/validate.h"

namespace replayring {
namespace {

using SavedTable = disk::Checkpoint::Table;

constexpr size_t kMaxInlineBytes = size_t{16} << 10;

void SwapLists(SavedTable& table, SavedTable& list) {
  table.mutable_streams()->Swap(list.mutable_streams());
  table.mutable_former_owners()->Swap(list.mutable_former_owners());
  table.mutable_free_slots()->Swap(list.mutable_free_slots());
}

uint64_t HashOfList(absl::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

absl::StatusOr<StreamList> WriteList(Folder& folder, const SavedTable& list,
                                     const StreamList* earlier, uint64_t& next_number) {
  if (list.ByteSizeLong() > INT32_MAX) {
    return absl::ResourceExhaustedError("a table's queues take more than 2 GiB, the limit");
  }
  StreamList written{.hash = HashOfList(list.SerializeAsString())};
  if (earlier != nullptr && earlier->hash == written.hash) return *earlier;
  for (FileInfo& copy : written.copies) {
    copy.name = {FileKind::kStreams, next_number++};
    RR_ASSIGN_OR_RETURN(FrameWriter writer, FrameWriter::Open(folder, copy.name.ToString()));
    writer.Add(list, {});
    RR_RETURN_IF_ERROR(writer.Sync());
    copy.size = writer.size();
  }
  return written;
}

// Gives the table its list, unless it has one from the other copy. Returns the list's hash.
absl::StatusOr<uint64_t> ReadList(Folder& folder, const FileInfo& file, bool is_needed,
                                  SavedTable& table) {
  const std::string name = file.name.ToString();
  RR_ASSIGN_OR_RETURN(FrameReader reader, FrameReader::Open(folder, name, file.size));
  RR_ASSIGN_OR_RETURN(const std::optional<Frame> frame, reader.At(0));
  SavedTable list;
  if (!frame || frame->end != file.size ||
      !list.ParseFromArray(frame->header.data, static_cast<int>(frame->header.size))) {
    return Damaged(folder, name, 0, "its checksum or its size is wrong");
  }
  if (is_needed) SwapLists(table, list);
  if (IsValid(table)) return HashOfList(frame->header.view());
  SwapLists(table, list);
  return Damaged(folder, name, 0, "it contradicts the checkpoint");
}

}  // namespace

absl::StatusOr<StreamLists> WriteStreamLists(Folder& folder, disk::Checkpoint& checkpoint,
                                             const StreamLists& earlier, uint64_t& next_number) {
  StreamLists lists;
  for (SavedTable& table : *checkpoint.mutable_tables()) {
    SavedTable list;
    SwapLists(table, list);
    const auto old = earlier.find(table.id());
    const bool is_long = list.ByteSizeLong() > kMaxInlineBytes;
    const absl::StatusOr<StreamList> written =
        is_long
            ? WriteList(folder, list, old != earlier.end() ? &old->second : nullptr, next_number)
            : StreamList();
    SwapLists(table, list);
    RR_RETURN_IF_ERROR(written.status());
    if (is_long) lists[table.id()] = *written;
  }
  for (SavedTable& table : *checkpoint.mutable_tables()) {
    if (!lists.contains(table.id())) continue;
    SavedTable list;
    SwapLists(table, list);
    for (const FileInfo& copy : lists[table.id()].copies)
      table.add_stream_files(copy.name.ToString());
  }
  return lists;
}

absl::StatusOr<StreamLists> ReadStreamLists(
    Folder& folder, const std::map<std::string, uint64_t>& sizes, disk::Checkpoint& checkpoint,
    absl::FunctionRef<absl::Status(const absl::Status&)> on_damage) {
  StreamLists lists;
  for (SavedTable& table : *checkpoint.mutable_tables()) {
    bool is_needed = true;
    for (int i = 0; i < table.stream_files_size(); ++i) {
      const std::string& name = table.stream_files(i);
      FileInfo& copy = lists[table.id()].copies.at(i);
      copy = {FileName::Parse(name).value_or(FileName{}),
              sizes.contains(name) ? sizes.at(name) : 0};
      const absl::StatusOr<uint64_t> hash =
          sizes.contains(name) ? ReadList(folder, copy, is_needed, table) : Missing(folder, name);
      if (!hash.ok()) RR_RETURN_IF_ERROR(on_damage(hash.status()));
      lists[table.id()].hash = hash.value_or(0);
      is_needed = is_needed && !hash.ok();
    }
  }
  return lists;
}

}  // namespace replayring
