// The C++ program that the scenarios drive. peer.py describes its commands.

#include <replayring/client.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <set>
#include <thread>

#include "absl/strings/escaping.h"
#include "tests/scenarios/peer_data.h"

namespace replayring::client {
namespace {

Result Done(const absl::Status& status) { return status.ok() ? Result(Json()) : Result(status); }

Timeout TimeoutOf(const Json& command) {
  return command.contains("timeout") ? Timeout(absl::Seconds(command["timeout"].get<double>()))
                                     : std::nullopt;
}

// The name of the Python client's exception.
std::string KindOf(const absl::Status& status) {
  if (ReasonOf(status) == Reason::kFenced) return "Fenced";
  if (ReasonOf(status) == Reason::kDraining) return "ResourceExhausted";
  const std::map<absl::StatusCode, std::string> kinds = {
      {absl::StatusCode::kAlreadyExists, "AlreadyExists"},
      {absl::StatusCode::kDeadlineExceeded, "Timeout"},
      {absl::StatusCode::kInvalidArgument, "InvalidArgument"},
      {absl::StatusCode::kNotFound, "NotFound"},
      {absl::StatusCode::kPermissionDenied, "PermissionDenied"},
      {absl::StatusCode::kResourceExhausted, "ResourceExhausted"},
      {absl::StatusCode::kUnauthenticated, "PermissionDenied"},
      {absl::StatusCode::kUnavailable, "Unavailable"}};
  return kinds.contains(status.code()) ? kinds.at(status.code()) : "Error";
}

template <typename T>
std::optional<T> OptionalOf(const Json& command, const char* name) {
  return command.contains(name) ? std::optional(command[name].get<T>()) : std::nullopt;
}

SampleOptions SampleOptionsOf(const Json& command) {
  SampleOptions options{.timeout = TimeoutOf(command),
                        .keys = command.value("keys", std::vector<Key>()),
                        .fresh = !command.value("peek", false),
                        .pad_value = OptionalOf<int64_t>(command, "pad_value"),
                        .at_least = OptionalOf<int64_t>(command, "at_least"),
                        .min_version = OptionalOf<double>(command, "min_version")};
  if (command.contains("n_step")) {
    NStep& n_step = options.n_step.emplace(NStep{.n = command["n_step"]});
    n_step.gamma = command.value("gamma", n_step.gamma);
    n_step.reward_key = command.value("reward_key", n_step.reward_key);
  }
  return options;
}

v1::TableOptions TableOptionsOf(const Json& command) {
  v1::TableOptions options = OptionsOf(command["options"]);
  for (const Json& entry : command.value("next_of", Json::array()))
    AddNextOf(entry["key"].get<Key>(), entry["of"].get<Key>(), options);
  for (const Json& entry : command.value("frame_stack", Json::array()))
    AddFrameStack(entry["key"].get<Key>(), entry["count"], entry["axis"], options);
  return options;
}

Result RunEpoch(const View& view, const Json& command) {
  RR_ASSIGN_OR_RETURN(EpochReader reader,
                      view.Epoch(command["slices"], OptionalOf<uint64_t>(command, "number"),
                                 SampleOptionsOf(command)));
  for (Json batches = Json::array();;) {
    RR_ASSIGN_OR_RETURN(const std::optional<Batch> batch, reader.Next());
    if (!batch) return batches;
    batches.push_back(*Describe(*batch));
  }
}

std::string ReceiptOf(const Json& command) {
  std::string receipt;
  RR_CHECK(absl::Base64Unescape(command["receipt"].get<std::string>(), &receipt));
  return receipt;
}

Result Answer(const absl::StatusOr<bool>& answer) {
  return answer.ok() ? Result(Json(*answer)) : Result(answer.status());
}

// Nothing if the command is not one of a view.
std::optional<Result> RunOnView(View view, const Json& command) {
  const std::string name = command["do"];
  if (name == "ack") return Answer(view.Ack(ReceiptOf(command)));
  if (name == "release") return Done(view.Release(ReceiptOf(command)));
  if (name == "epoch") return RunEpoch(view, command);
  if (name == "can_sample") return Answer(view.CanSample(command["slices"]));
  if (name == "prioritize") {
    const std::vector<double> values = command["values"];
    return Applied(view.UpdatePriorities(HandlesOf(command["handles"]),
                                         Tensor::Of<double>(values, {std::ssize(values)})));
  }
  if (name == "alter") {
    std::vector<std::string> changed;
    for (const auto& option : command["options"].items()) changed.push_back(option.key());
    return Done(view.Alter(OptionsOf(command["options"]), changed,
                           {.evict = command.value("evict", false)}));
  }
  if (name == "episodes") {
    RR_ASSIGN_OR_RETURN(const std::vector<Episode> episodes, view.ListEpisodes({"value"}));
    Json listed = Json::array();
    for (const Episode& one : episodes)
      listed.push_back({one.stream, one.start, one.length, one.finished, *one.total});
    return listed;
  }
  if (name != "stats") return std::nullopt;
  std::vector<size_t> missing;
  RR_ASSIGN_OR_RETURN(const v1::TableStats stats, view.Stats(&missing));
  const v1::TableStats::Queue& queue = stats.queue();
  return Json{
      {"size", stats.size()},
      {"units", {queue.leased(), queue.finished(), queue.given_up(), queue.stale_dropped()}},
      {"queued", stats.fresh_queued()},
      {"epoch", stats.epoch()},
      {"missing", missing}};
}

struct AnyWriter {
  Result Run(const Json& command) {
    WriterBase& base = single ? static_cast<WriterBase&>(*single) : *vector;
    const Timeout timeout = TimeoutOf(command);
    if (command["do"] == "taken") return Json(base.records_taken());
    if (command["do"] == "flush") return Done(base.Flush(command.value("durable", false), timeout));
    if (command["do"] == "close") return Done(base.Close(timeout));
    const int64_t count = command["count"];
    RR_ASSIGN_OR_RETURN(const TensorDict records,
                        Steps(command["first"], single ? Shape{count} : Shape{streams, count},
                              command.value("extra", false)));
    return Done(single ? single->Extend(records, timeout) : vector->Extend(records, {}, timeout));
  }

  int64_t streams = 0;
  std::unique_ptr<Writer> single;
  std::unique_ptr<VectorWriter> vector;
};

class Peer {
 public:
  Result Run(const Json& command) {
    if (command.contains("writer")) return WriterAt(command["writer"]).Run(command);
    const std::string name = command["do"];
    const int64_t slices = command.value("slices", 0);
    const std::string stream = command.value("stream", "");
    const std::string view = command.value("view", "default");
    if (name == "connect") return Connect(command);
    if (name == "table") {
      RR_ASSIGN_OR_RETURN(table_, client_->GetTable("t"));
      return Remember(*table_);
    }
    if (name == "create_table")
      return Done(client_->CreateTable("t", TableOptionsOf(command)).status());
    if (name == "create_view")
      return Remember(table_->CreateView(view, OptionsOf(command["options"])));
    if (name == "join_view") return Remember(table_->GetView(view));
    if (name == "drop_view") return Done(table_->DropView(view));
    if (name == "list_views") {
      RR_ASSIGN_OR_RETURN(const std::vector<std::string> names, table_->ListViews());
      return Json(names);
    }
    if (const std::optional<View> known = FindView(view)) {
      if (name == "sample") return Sample(*known, command);
      if (name == "ack" && command.contains("values")) return AckWithPatch(*known, command);
      if (std::optional<Result> result = RunOnView(*known, command)) return *std::move(result);
    }
    if (name == "add_key") return AddKey(command["name"], command["value"]);
    if (name == "add_ragged_key") return AddRaggedKey(command["name"], command["values"]);
    if (name == "disconnect") return Disconnect();
    if (name == "keys") return Keys();
    if (name == "open") return Open(command);
    if (name == "prefetch") {
      batches_ = table_->Batches(slices, command["ahead"], SampleOptionsOf(command));
      return Json();
    }
    if (name == "stop_prefetch") {
      batches_.reset();
      return Json();
    }
    if (name == "next") return Describe(batches_->Next());
    const std::string key = command.value("key", "value");
    const std::optional<int64_t> start = OptionalOf<int64_t>(command, "start");
    if (name == "read") {
      RR_ASSIGN_OR_RETURN(const TensorDict records, table_->Read(stream, {start}));
      return ValuesOf(records, key);
    }
    if (name == "handles") {
      RR_ASSIGN_OR_RETURN(const Tensor handles, table_->Handles(stream, start));
      return PairsOf(handles);
    }
    if (name == "update") return Update(command["handles"], key, command["values"]);
    if (name == "update_leaves") {
      RR_ASSIGN_OR_RETURN(const TensorDict patch, RecordsOf(command["leaves"]));
      return Applied(table_->Update(HandlesOf(command["handles"]), patch));
    }
    if (name == "clear") return Done(table_->Clear());
    if (name == "drop_stream") return Done(table_->DropStream(stream));
    if (name == "drop_table") return Done(client_->DropTable("t"));
    if (name == "drain") return Done(client_->Drain(command["shard"]));
    if (name == "shards") return DescribeShards();
    if (name == "write_patterns") return Write(stream, Patterns(command["salt"], command["texts"]));
    if (name == "write_leaves") return Write(stream, RecordsOf(command["leaves"]));
    if (name == "read_leaves") {
      RR_ASSIGN_OR_RETURN(const TensorDict records, table_->Read(stream));
      return LeavesOf(records);
    }
    if (name == "save_sample") return SaveSample(slices, command["folder"]);
    RR_CHECK(name == "collect_garbage");
    return Json();
  }

 private:
  AnyWriter& WriterAt(int number) {
    const MutexLock lock(mutex_);
    return writers_[number];
  }

  Result Connect(const Json& command) {
    ClientOptions options{.token = command.value("token", ""),
                          .timeout = TimeoutOf(command).value(),
                          .shared_memory = command.value("shared_memory", true),
                          .token_file = command.value("token_file", "")};
    if (command.contains("ca")) options.tls = {{.ca = command["ca"]}};
    client_.emplace(command["address"].get<std::string>(), options);
    return Json();
  }

  Result Disconnect() {
    const MutexLock lock(mutex_);
    views_.clear();
    table_.reset();
    client_.reset();
    return Json();
  }

  Result Sample(const View& view, const Json& command) {
    RR_ASSIGN_OR_RETURN(const Batch batch,
                        view.Sample(command["slices"], SampleOptionsOf(command)));
    const MutexLock lock(mutex_);
    if (!batch.receipt.empty()) leased_.emplace(batch.receipt, batch);
    return Describe(batch);
  }

  Result AckWithPatch(const View& view, const Json& command) {
    const Batch batch = [&] {
      const MutexLock lock(mutex_);
      return leased_.at(ReceiptOf(command));
    }();
    const std::vector<int64_t> values = command["values"];
    TensorDict patch(batch.data.batch_size());
    RR_RETURN_IF_ERROR(patch.Set({"value"}, Tensor::Of<int64_t>(values, patch.batch_size())));
    return Answer(view.Ack(batch, patch));
  }

  Result Open(const Json& command) {
    const std::vector<std::string> streams = command["streams"];
    WriterOptions options{.resume = command.value("resume", false)};
    options.max_bytes = command.value("max_bytes", options.max_bytes);
    AnyWriter& writer = WriterAt(command["id"]);
    writer.streams = std::ssize(streams);
    if (streams.size() == 1) {
      RR_ASSIGN_OR_RETURN(Writer single, table_->OpenWriter(streams[0], options));
      writer.single = std::make_unique<Writer>(std::move(single));
    } else {
      RR_ASSIGN_OR_RETURN(VectorWriter vector, table_->OpenVectorWriter(streams, options));
      writer.vector = std::make_unique<VectorWriter>(std::move(vector));
    }
    return command["id"];
  }

  Result Remember(const absl::StatusOr<View>& view) {
    const MutexLock lock(mutex_);
    if (view.ok()) views_.insert_or_assign(view->view_name(), *view);
    return Done(view.status());
  }

  std::optional<View> FindView(const std::string& name) {
    const MutexLock lock(mutex_);
    return views_.contains(name) ? std::optional(views_.at(name)) : std::nullopt;
  }

  Result AddKey(const std::string& name, int64_t value) {
    TensorDict values;
    RR_RETURN_IF_ERROR(values.Set({name}, Tensor::Full(DType::kInt64, {}, value)));
    return Done(Table(*table_).AddKeys(values));
  }

  Result AddRaggedKey(const std::string& name, const std::vector<int64_t>& numbers) {
    const Tensor element = Tensor::Of<int64_t>(numbers, {std::ssize(numbers)});
    RR_ASSIGN_OR_RETURN(const Tensor ragged, PackRagged({&element, 1}, {}));
    TensorDict values;
    RR_RETURN_IF_ERROR(values.Set({name}, ragged));
    return Done(Table(*table_).AddKeys(values));
  }

  Result Keys() {
    RR_ASSIGN_OR_RETURN(const std::optional<Schema> schema, table_->GetSchema());
    std::multiset<std::string> names;
    for (const Key& key : schema->keys()) names.insert(key.back());
    return Json(names);
  }

  Result Update(const Json& handles, const std::string& key, const std::vector<int64_t>& values) {
    const int64_t count = std::ssize(values);
    TensorDict patch({count});
    RR_RETURN_IF_ERROR(patch.Set({key}, Tensor::Of<int64_t>(values, {count})));
    return Applied(table_->Update(HandlesOf(handles), patch));
  }

  Result DescribeShards() {
    RR_ASSIGN_OR_RETURN(const std::vector<ShardInfo> shards, client_->DescribeShards());
    Json states;
    for (const ShardInfo& shard : shards) {
      states.push_back({{"address", shard.address},
                        {"up", shard.stats.has_value()},
                        {"draining", shard.draining}});
    }
    return states;
  }

  Result Write(const std::string& stream, const absl::StatusOr<TensorDict>& records) {
    RR_RETURN_IF_ERROR(records.status());
    RR_ASSIGN_OR_RETURN(Writer writer, table_->OpenWriter(stream));
    RR_RETURN_IF_ERROR(writer.Extend(*records));
    return Done(writer.Close());
  }

  Result SaveSample(int64_t slices, const std::string& folder) {
    RR_ASSIGN_OR_RETURN(const Batch batch, table_->Sample(slices, {.fresh = false}));
    for (const auto& [key, leaf] : batch.data.Leaves())
      std::ofstream(folder + "/" + key.back()) << leaf.bytes().Flatten().view();
    Json streams;
    for (const Batch::Slice& slice : batch.slices) streams.push_back(slice.stream);
    return streams;
  }

  std::optional<Client> client_;
  std::optional<Table> table_;
  std::unique_ptr<Prefetcher> batches_;
  Mutex mutex_;
  std::map<std::string, View> views_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Batch> leased_ ABSL_GUARDED_BY(mutex_);
  std::map<int, AnyWriter> writers_ ABSL_GUARDED_BY(mutex_);
};

void Serve() {
  Peer peer;
  // Or reading would flush the output while another thread prints.
  std::cin.tie(nullptr);
  Mutex printing;
  for (std::string line; std::getline(std::cin, line);) {
    std::thread([&, command = Json::parse(line)] {
      const Result result = peer.Run(command);
      Json reply = {{"id", command["id"]}, {"result", result.value_or(Json())}};
      if (!result.ok()) {
        reply["error"] = KindOf(result.status());
        reply["message"] = std::string(result.status().message());
      }
      const MutexLock lock(printing);
      std::cout << reply << '\n' << std::flush;
    }).detach();
  }
  // Commands may still be waiting, and writers are not to flush.
  std::_Exit(0);
}

}  // namespace
}  // namespace replayring::client

int main() { replayring::client::Serve(); }  // NOLINT(bugprone-exception-escape)
