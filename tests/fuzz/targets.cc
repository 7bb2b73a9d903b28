#include "tests/fuzz/targets.h"

#include "client/cpp/batch.h"
#include "common/base/units.h"
#include "common/wire/codec.h"
#include "common/wire/compression.h"
#include "common/wire/envelope.h"
#include "server/cli/config_file.h"
#include "server/cli/table_settings.h"
#include "server/cli/text_file.h"
#include "server/schema/option_text.h"
#include "server/schema/options.h"
#include "server/service/access.h"
#include "tests/fuzz/world.h"

namespace replayring::fuzz {
namespace {

// A reply to Sample, which has every message of tensor.proto in it.
bool RunCodec(absl::string_view input) {
  v1::SampleResponse response;
  const absl::StatusOr<Rope> data = Unseal(Bytes::Own(std::string(input)), response);
  if (!data.ok()) return false;
  if (const auto schema = DecodeSchema(response.batch()); schema.ok())
    Ok(schema->CheckSame(Ok(DecodeSchema(EncodeSchema(*schema)))));
  if (const auto records = DecodeTensorDict(response.batch(), *data); records.ok()) {
    v1::Layout layout;
    Rope encoded;
    EncodeTensorDict(*records, layout, encoded);
    RR_CHECK(Ok(DecodeTensorDict(layout, encoded)) == *records);
  }
  const absl::StatusOr<client::Batch> batch = client::Batch::Decode(response, *data);
  return batch.ok() && batch->Handles().num_elements() >= batch->FirstHandles().num_elements();
}

std::vector<std::string> CodecSeeds() {
  std::vector<std::string> seeds;
  for (const std::string& requests : RequestSeeds()) {
    World world;
    world.Play(requests);
    const std::shared_ptr<Table> table = Ok(world.daemon.catalog.Find("t"));
    const Batch batch =
        Ok(SampleBatch(*table, {.slices = 2, .accepted_codecs = {v1::CODEC_LZ4}}, {}).OrTimeout());
    v1::SampleResponse response;
    Rope data;
    RR_CHECK(response.ParseFromString(batch.plan->Encode(batch.columns, batch.shape, data)));
    *response.mutable_slices() = batch.slices;
    seeds.emplace_back(Seal(response, data).Flatten().view());
  }
  return seeds;
}

// The codec, the size of a record, and two records as a tensor of bytes.
bool RunDecompression(absl::string_view input) {
  if (input.size() < 2) return false;
  const auto codec = input[0] % 2 == 0 ? v1::CODEC_LZ4 : v1::CODEC_ZSTD;
  const Bytes rest = Bytes::Own(std::string(input.substr(2)));
  const Tensor plain(DType::kUint8, {1, static_cast<int64_t>(rest.size)}, rest);
  RR_CHECK(Ok(DecompressRows(CompressRows(plain, codec), codec, DType::kUint8,
                             {plain.shape()[1]})) == plain);
  const absl::StatusOr<Tensor> packed = Tensor::Create(DType::kBytes, {2}, rest);
  return packed.ok() &&
         DecompressRows(*packed, codec, DType::kInt64, {static_cast<uint8_t>(input[1])}).ok();
}

std::vector<std::string> DecompressionSeeds() {
  const Tensor plain = MakeValues({1, 2}).At({"wide"});
  const std::string width(1, static_cast<char>(plain.shape()[1]));
  return {absl::StrCat("0", width, CompressRows(plain, v1::CODEC_LZ4).bytes().Flatten().view()),
          absl::StrCat("1", width, CompressRows(plain, v1::CODEC_ZSTD).bytes().Flatten().view())};
}

bool RunConfiguration(absl::string_view input) {
  ParseSize(input).IgnoreError();
  ParseDuration(input).IgnoreError();
  const absl::StatusOr<std::string> text = DecodeText(input);
  if (!text.ok()) return false;
  const absl::StatusOr<Config> config = ParseConfig(*text, {"listen", "memory-limit"});
  if (!config.ok()) return ParseTokenFile(*text).ok();
  for (const v1::CreateTableRequest& table : config->tables) {
    v1::TableInfo info;
    info.set_name(table.table());
    *info.mutable_options() = Ok(NormalizeOptions(table.options()));
    const std::string written = WriteTable(info);
    const auto again = Ok(ReadTable(Ok(EntriesOf(Ok(ParseYaml(written)), "tables")).at(0)));
    RR_CHECK(again.table() == table.table());
    RR_CHECK(DescribeDifferences(info.options(), Ok(NormalizeOptions(again.options()))).empty());
  }
  return true;
}

std::vector<std::string> ConfigurationSeeds() {
  return {
      "\xEF\xBB\xBF"
      "actor secret a,b\r\n# comment\nadmin other\n",
      std::string("\xFF\xFEl\0i\0s\0t\0e\0n\0:\0 \0x\0", 20),
      R"(listen: [a, b]
memory_limit: 1.5GiB
tables:
  "t": &usual
    stream_capacity: 1_000
    slice_len: 3
    end_keys: [[next, done], last]
    init_key: null
    span: [1, true]
    strict_length: false
    max_bytes: 8Gi
    samples_per_insert: 0.5
    compression: {pixels: lz4}
    schema: {pixels: "uint8[3, 4]", next: {done: bool}}
    defaults: {logp: float16 = -.inf, goal: "complex64[2] = [1, 2j]", note: 'string = "#"'}
    views: {ppo: {fallback: epoch}, whole: {episodes: true}}
  u: *usual
  p: {stream_capacity: 9, fallback: priority, priority_alpha: 1, priority_key: td, seed: 1}
)"};
}

constexpr Target kTargets[] = {{"codec", RunCodec, CodecSeeds},
                               {"requests", RunRequests, RequestSeeds},
                               {"frames", RunFrames, FrameSeeds},
                               {"folder", RunFolder, FolderSeeds},
                               {"decompression", RunDecompression, DecompressionSeeds},
                               {"configuration", RunConfiguration, ConfigurationSeeds}};

}  // namespace

std::span<const Target> Targets() { return kTargets; }

}  // namespace replayring::fuzz
