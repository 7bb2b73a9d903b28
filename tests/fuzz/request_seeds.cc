// Sound series of calls, which the fuzzers of requests, replies and data folders start from.

#include <google/protobuf/text_format.h>

#include "absl/strings/str_join.h"
#include "common/tensor/ragged.h"
#include "common/wire/codec.h"
#include "common/wire/envelope.h"
#include "tests/fuzz/targets.h"
#include "tests/fuzz/world.h"
#include "tests/persistence/test_daemon.h"

namespace replayring::fuzz {
namespace {

template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  RR_CHECK(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

std::string Part(const char* method, const google::protobuf::Message& header,
                 const Rope& data = {}) {
  return absl::StrCat(std::string(1, NumberOf(method)), header.SerializeAsString(),
                      Seal(v1::ListTablesRequest(), data).Flatten().view());
}

TensorDict SmallRecords(const std::vector<int>& episodes) {
  TensorDict records({std::ssize(Episodes(episodes))});
  for (const auto& [key, leaf] : MakeRecords(Episodes(episodes)).Leaves()) {
    Ok(records.Set(
        key, key == Key{"wide"} ? Tensor::Full(DType::kUint8, {leaf.shape()[0], 20}, 7) : leaf));
  }
  Ok(records.Set({"next", "reward"}, records.At({"value"}).Cast(DType::kFloat16)));
  return records;
}

std::vector<std::string> Writes() {
  const TensorDict records = SmallRecords({4, 1, 3});
  Rope data;
  auto insert = Parse<v1::InsertRequest>("table: 't' stream: 'b'");
  EncodeTensorDict(SmallRecords({3}), *insert.mutable_records(), data);
  v1::WriteRequest schema;
  *schema.mutable_schema() = EncodeSchema(Ok(Schema::Of(records, 1)));
  Rope columns;
  for (const auto& [key, leaf] : records.Leaves()) columns.Append(leaf.bytes());
  const auto step = Parse<v1::WriteRequest>;
  return {
      Part("Write", step("open { table: 't' streams: ['a', 'c'] writer_id: 1 resume: true }")),
      Part("Write", schema),
      Part("Write", step("chunk { sequence: 1 run_streams: [0, 1] run_lengths: [7, 1] }"), columns),
      Part("Insert", insert, data), Part("Write", step("close {}"))};
}

std::vector<std::string> Changes(int64_t stream_id) {
  Rope data;
  auto update = Parse<v1::UpdateRequest>("table: 't' version_key { path: 'value' }");
  const std::vector<int64_t> handles = {stream_id, 5, stream_id, 6};
  EncodeTensor(Tensor::Of<int64_t>(handles, {2, 2}), *update.mutable_handles(), data);
  EncodeTensor(Tensor::Of<bool>({true, false}), *update.mutable_mask(), data);
  EncodeTensor(Tensor::Of<int64_t>({9, 9}), *update.mutable_versions(), data);
  TensorDict patch({2});
  Ok(patch.Set({"text"}, Tensor::OfText(std::vector<std::string>{"new", ""}, {2})));
  EncodeTensorDict(patch, *update.mutable_patch(), data);
  auto priorities = Parse<v1::UpdatePrioritiesRequest>("table: 't'");
  *priorities.mutable_handles() = update.handles();
  EncodeTensor(Tensor::Of<double>({2, 0}), *priorities.mutable_priorities(), data);
  auto publish = Parse<v1::PublishRequest>("name: 'p'");
  *publish.mutable_parameters() = update.patch();
  return {Part("Update", update, data), Part("UpdatePriorities", priorities, data),
          Part("Publish", publish, data)};
}

// They leave views, an epoch in progress and an added key, for a checkpoint and for the log.
std::vector<std::string> Redefinitions() {
  const auto make = [](const std::string& text) {
    return Part("CreateView", Parse<v1::CreateViewRequest>("table: 't' " + text));
  };
  const auto alter = [](const std::string& text) {
    return Part("Alter", Parse<v1::AlterRequest>("table: 't' " + text));
  };
  const auto sample = [](const std::string& text) {
    return Part("Sample", Parse<v1::SampleRequest>("table: 't' " + text));
  };
  return {
      make("view: 'e' options { episodes: true pad_output: true fallback: 5 fresh: true }"),
      make("view: 'q' options { slice_len: 2 fallback: FALLBACK_EPOCH }"),
      make("view: 'r' options { fallback: FALLBACK_PRIORITY }"),
      sample("view: 'r' slices: 3 n_step { n: 3 gamma: 0.5 }"),
      alter("changed: 'defaults' evict: true options {" + AddedKey("note") + "}"),
      sample("view: 'e' slices: 1 epoch: 2 max_fresh: 0 spare_padding: true"),
      Part("CanSample", Parse<v1::CanSampleRequest>("table: 't' view: 'q' slices: 1 epoch: 1")),
      Part("Checkpoint", v1::CheckpointRequest()),
      alter("view: 'q' changed: ['slice_len', 'fallback'] options { slice_len: 1 fallback: 4 }"),
      alter("changed: ['stream_capacity', 'defaults'] evict: true options { stream_capacity: 4" +
            AddedKey("number") + "}"),
      sample("view: 'q' slices: 3 at_least: 1"),
      Part("ListEpisodes", Parse<v1::ListEpisodesRequest>(
                               "table: 't' view: 'e' total { path: 'value' } page: '1 a'")),
      Part("DropView", Parse<v1::DropViewRequest>("table: 't' view: 'r'"))};
}

// Ragged records go through two leased views, with receipts that the daemon will really give.
std::string QueueSeed() {
  const std::vector<Tensor> tokens = {Tensor::Of<int16_t>({1, 2, 3}), Tensor::Of<int16_t>({}, {0})};
  TensorDict records({2});
  Ok(records.Set({"tokens"}, Ok(PackRagged(tokens, {2}))));
  Ok(records.Set({"next", "done"}, Tensor::Of<bool>({false, true})));
  Ok(records.Set({"version"}, Tensor::Of<int8_t>({1, 2})));
  Rope data;
  auto insert = Parse<v1::InsertRequest>("table: 't' stream: 'a'");
  EncodeTensorDict(records, *insert.mutable_records(), data);
  const std::string sample = "table: 't' slices: 1 accepts_ragged: true accepts_lease: true ";
  std::vector<std::string> parts = {
      Part("CreateTable", Parse<v1::CreateTableRequest>(
                              "table: 't' options { stream_capacity: 4 slice_len: 1 fallback: "
                              "FALLBACK_NONE lease: 9 max_deliveries: 2 "
                              "ragged { path: 'tokens' } compression { key { path: "
                              "'tokens' } codec: CODEC_LZ4 } }")),
      Part("Insert", insert, data),
      Part("CreateView", Parse<v1::CreateViewRequest>(
                             "table: 't' view: 'q' options { slice_len: 1 fallback: FALLBACK_NONE "
                             "after: 'default' "
                             "when_full: WHEN_FULL_BLOCK version_key { path: 'version' } }"))};
  const auto lease = [&] {
    parts.push_back(Part("Sample", Parse<v1::SampleRequest>(sample)));
    v1::SampleResponse response;
    Ok(Unseal(Ok(World().Play(absl::StrJoin(parts, kSeparator)).back()), response));
    return response.slices();
  };
  auto release = Parse<v1::ReleaseRequest>("table: 't'");
  release.set_receipt(lease().receipt());
  parts.push_back(Part("Release", release));
  const v1::Slices leased = lease();
  auto renew = Parse<v1::RenewRequest>("table: 't'");
  renew.set_receipt(leased.receipt());
  auto acknowledge = Parse<v1::AcknowledgeRequest>("table: 't'");
  acknowledge.set_receipt(leased.receipt());
  Rope patch;
  const auto id = static_cast<int64_t>(leased.stream_ids(0));
  EncodeTensor(Tensor::Of<int64_t>({id, 0, id, 1}).Reshape({2, 2}), *acknowledge.mutable_handles(),
               patch);
  TensorDict values({2});
  Ok(values.Set({"tokens"}, records.At({"tokens"})));
  EncodeTensorDict(values, *acknowledge.mutable_patch(), patch);
  parts.insert(parts.end(),
               {Part("Renew", renew), Part("Checkpoint", v1::CheckpointRequest()),
                Part("Acknowledge", acknowledge, patch),
                Part("Sample", Parse<v1::SampleRequest>(sample + "view: 'q' min_version: 1")),
                Part("Insert", insert, data)});
  return absl::StrJoin(parts, kSeparator);
}

// Shared frames, returns, episodes, an epoch, a blocking queue and changes, all in one table.
std::string SeedOfEverything() {
  const std::vector<Tensor> tokens(4, Tensor::Of<int16_t>({1, 2}));
  TensorDict records({4});
  Ok(records.Set({"tokens"}, Ok(PackRagged(tokens, {4}))));
  Ok(records.Set({"obs"}, Tensor::Full(DType::kUint8, {4, 2, 40}, 7)));
  Ok(records.Set({"next", "obs"}, records.At({"obs"})));
  Ok(records.Set({"next", "reward"}, Tensor::Of<float>({1, 2, 3, 4})));
  Ok(records.Set({"next", "done"}, Tensor::Of<bool>({false, true, false, true})));
  Rope data;
  auto insert = Parse<v1::InsertRequest>("table: 't' stream: 'a'");
  EncodeTensorDict(records, *insert.mutable_records(), data);
  const auto make = [](const std::string& text) {
    return Part("CreateView", Parse<v1::CreateViewRequest>("table: 't' " + text));
  };
  const auto sample = [](const std::string& text) {
    return Part("Sample", Parse<v1::SampleRequest>(
                              "table: 't' accepts_ragged: true accepts_lease: true " + text));
  };
  const auto create = Parse<v1::CreateTableRequest>(
      "table: 't' options { stream_capacity: 6 max_bytes: 4000 fallback: FALLBACK_PRIORITY "
      "ragged { path: 'tokens' } frame_stack { key { path: 'obs' } count: 2 } "
      "next_of { key { path: ['next', 'obs'] } of { path: 'obs' } } }");
  const auto alter = Parse<v1::AlterRequest>(
      "table: 't' changed: ['stream_capacity', 'defaults'] options { stream_capacity: 9" +
      AddedKey("note") + "}");
  const std::string queue = "options { episodes: true fallback: FALLBACK_NONE ";
  const std::vector<std::string> parts = {
      Part("CreateTable", create),
      make("view: 'q' " + queue + "when_full: WHEN_FULL_BLOCK }"),
      make("view: 'l' " + queue + "after: 'q' lease: 9 }"),
      Part("Insert", insert, data),
      make("view: 'e' options { slice_len: 2 fallback: FALLBACK_EPOCH }"),
      sample("view: 'q' slices: 2"),
      sample("view: 'l' slices: 1"),
      Part("Insert", insert, data),
      sample("view: 'e' slices: 1"),
      Part("Checkpoint", v1::CheckpointRequest()),
      Part("Alter", alter),
      sample("view: 'q' slices: 3 at_least: 1"),
      Part("Insert", insert, data),
      sample("slices: 3 n_step { n: 2 }")};
  return absl::StrJoin(parts, kSeparator);
}

}  // namespace

std::vector<std::string> RequestSeeds() {
  std::vector<std::string> seeds;
  for (const char* options :
       {"max_bytes: 400 compression { key { path: 'wide' } codec: CODEC_LZ4 }",
        "frame_stack { key { path: 'wide' } count: 4 } max_records: 7",
        "frame_stack { key { path: 'wide' } count: 2 } compression { key { path: 'wide' } codec: 2 "
        "}",
        "slice_len: 2 max_records: 9 seed: 1 samples_per_insert: 2 min_size: 1",
        "slice_len: 3 fallback: FALLBACK_PRIORITY priority_key { path: 'value' }",
        "slice_len: 3 strict_length: false pad_output: true span_left: 1 traj_key { path: 'id' "
        "}"}) {
    auto create = Parse<v1::CreateTableRequest>("table: 't'");
    *create.mutable_options() =
        Parse<v1::TableOptions>(absl::StrCat("stream_capacity: 6 ", options));
    std::vector<std::string> parts = Writes();
    parts.insert(parts.begin(), Part("CreateTable", create));
    World trial;
    trial.Play(absl::StrJoin(parts, kSeparator));
    const uint64_t id = Ok(trial.daemon.catalog.Find("t"))->ListStreams().at(0).id();
    std::ranges::copy(Changes(static_cast<int64_t>(id)), std::back_inserter(parts));
    parts.insert(
        parts.end(),
        {Part("Checkpoint", v1::CheckpointRequest()), Writes()[3],
         Part("Sample", Parse<v1::SampleRequest>("table: 't' slices: 5 pad_int: 0 max_fresh: 2")),
         Part("Read", Parse<v1::ReadRequest>("table: 't' stream: 'a' keys { path: 'next' }")),
         Part("Fetch", Parse<v1::FetchRequest>("name: 'p'")),
         Part("Locate", Parse<v1::LocateRequest>("table: 't' streams: 'a'")),
         Part("EndStreams", Parse<v1::EndStreamsRequest>("table: 't'")),
         Part("DropStream", Parse<v1::DropStreamRequest>("table: 't' stream: 'c'"))});
    seeds.push_back(absl::StrJoin(parts, kSeparator));
  }
  const auto copy = Parse<v1::CreateTableRequest>(
      "table: 't' copy: true created_with { stream_capacity: 5 } options { stream_capacity: 7 } "
      "views { name: 'a' created_with {} options { slice_len: 2 } }");
  std::vector<std::string> parts = Writes();
  parts.insert(parts.begin(), Part("CreateTable", copy));
  std::ranges::copy(Redefinitions(), std::back_inserter(parts));
  parts.push_back(Writes()[3]);
  seeds.push_back(absl::StrJoin(parts, kSeparator));
  seeds.push_back(QueueSeed());
  seeds.push_back(SeedOfEverything());
  return seeds;
}

}  // namespace replayring::fuzz
