#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "server/persistence/manifest.h"
#include "server/persistence/salvage.h"
#include "tests/fuzz/targets.h"
#include "tests/fuzz/world.h"
#include "tests/persistence/test_daemon.h"

namespace replayring::fuzz {
namespace {

// The parts come in fours: a file's name, bytes to add to it as they are, and the header and the
// data of a frame to add after those, unless both are empty.
FakeFolder::Files Forge(absl::string_view input) {
  const std::vector<std::string> parts = absl::StrSplit(input, kSeparator);
  FakeFolder folder;
  std::map<std::string, FrameWriter> writers;
  for (size_t i = 0; i + 3 < parts.size(); i += 4) {
    if (!writers.contains(parts[i]))
      writers.emplace(parts[i], Ok(FrameWriter::Open(folder, parts[i])));
    FrameWriter& writer = writers.at(parts[i]);
    writer.AddPlain(parts[i + 1]);
    // All of its fields are unknown ones, which keep their bytes.
    v1::ListTablesRequest header;
    if (header.ParseFromString(parts[i + 2]) && !(parts[i + 2].empty() && parts[i + 3].empty()))
      writer.Add(header, Bytes::Own(parts[i + 3]));
    Ok(writer.Sync());
  }
  return folder.Visible();
}

std::string Dissect(FakeFolder& folder) {
  std::vector<std::string> parts;
  for (const auto& [name, bytes] : folder.Visible()) {
    if (name == kSpareManifest) continue;
    uint64_t offset = name == kManifest ? bytes.find('\n') + 1 : 0;
    parts.insert(parts.end(), {name, bytes.substr(0, offset), "", ""});
    FrameReader reader = Ok(FrameReader::Open(folder, name, bytes.size()));
    while (const std::optional<Frame> frame = Ok(reader.At(offset))) {
      const bool is_empty = frame->header.size == 0;
      parts.insert(
          parts.end(),
          {name, "", is_empty ? std::string("\x08\0", 2) : std::string(frame->header.view()),
           std::string(frame->data.view())});
      offset = frame->end;
    }
  }
  return absl::StrJoin(parts, kSeparator);
}

void Use(World& world) {
  static const std::vector<std::string>& seeds = *new auto(RequestSeeds());
  for (const std::shared_ptr<Table>& table : world.daemon.catalog.List()) {
    for (const auto definition = table->definition(); const auto& view : definition->views) {
      const SampleRequest request{.slices = 20, .view = view->name, .at_least = 1};
      SampleBatch(*table, request, {}).OrTimeout().IgnoreError();
    }
    for (const v1::StreamInfo& stream : table->ListStreams())
      ReadStream(*table, {stream.name()}, {}).OrTimeout().IgnoreError();
  }
  world.Play(seeds[0]);
}

}  // namespace

bool RunFolder(absl::string_view input) {
  const FakeFolder::Files files = Forge(input);
  FakeFolder forged(files);
  Verify(forged, NoProgress).IgnoreError();
  World world(files);
  if (world.started.ok()) {
    Use(world);
    return !world.started->is_new;
  }
  FakeFolder target;
  const TestWorld small(size_t{32} << 20);
  if (Salvage(forged, target, small.environment, NoProgress).ok()) {
    World salvaged(target.Visible());
    Ok(salvaged.started.status());
    Use(salvaged);
  }
  return false;
}

std::vector<std::string> FolderSeeds() {
  std::vector<std::string> seeds;
  for (const std::string& requests : RequestSeeds()) {
    World world;
    world.Play(requests);
    seeds.push_back(Dissect(world.folder));
  }
  return seeds;
}

}  // namespace replayring::fuzz
