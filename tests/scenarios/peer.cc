// The C++ program that the scenarios drive. peer.py describes its commands.

#include <replayring/client.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

namespace replayring::client {
namespace {

using Json = nlohmann::json;
using Result = absl::StatusOr<Json>;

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

// Each stream gets the values from `first` on. The last dimension is time.
absl::StatusOr<TensorDict> Steps(int64_t first, const Shape& shape) {
  std::vector<int64_t> values(NumElements(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = first + i % shape.back();
  TensorDict records(shape);
  RR_RETURN_IF_ERROR(records.Set({"value"}, Tensor::Of<int64_t>(values, shape)));
  RR_RETURN_IF_ERROR(records.Set({"next", "done"}, Tensor::Full(DType::kBool, shape, false)));
  return records;
}

Tensor Pattern(DType dtype, int64_t width, size_t salt) {
  std::string bytes(2 * width * ItemSize(dtype), 0);
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<char>((i * 37 + salt) % (dtype == DType::kBool ? 2 : 251));
  return {dtype, {2, width}, Bytes::Own(std::move(bytes))};
}

absl::StatusOr<TensorDict> Patterns(size_t salt, const std::vector<std::string>& texts) {
  TensorDict records({2});
  RR_RETURN_IF_ERROR(records.Set({"größe"}, Pattern(DType::kUint8, 5 << 20, salt)));
  for (int number = v1::DType_MIN + 1; number <= v1::DType_MAX; ++number) {
    const auto dtype = static_cast<DType>(number);
    RR_RETURN_IF_ERROR(records.Set(
        {"of", std::string(DTypeName(dtype))},
        IsText(dtype) ? Tensor::OfText(texts, {2, 3}, dtype) : Pattern(dtype, 3, salt)));
  }
  return records;
}

Json ValuesOf(const TensorDict& records) {
  const Tensor tensor = records.At({"value"});
  return std::vector(tensor.values<int64_t>().begin(), tensor.values<int64_t>().end());
}

Result Describe(const absl::StatusOr<Batch>& batch) {
  RR_RETURN_IF_ERROR(batch.status());
  Json result = {{"values", ValuesOf(batch->data)}, {"missing", batch->missing_shards}};
  for (const Batch::Slice& slice : batch->slices) {
    result["streams"].push_back(slice.stream);
    result["starts"].push_back(slice.start);
    result["fresh"].push_back(slice.fresh);
  }
  const Tensor handles = batch->Handles();
  for (auto pairs = handles.values<int64_t>(); !pairs.empty(); pairs = pairs.subspan(2))
    result["handles"].push_back({pairs[0], pairs[1]});
  return result;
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
                        Steps(command["first"], single ? Shape{count} : Shape{streams, count}));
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
    if (name == "connect") return Connect(command);
    if (name == "table") {
      RR_ASSIGN_OR_RETURN(table_, client_->GetTable("t"));
      return Json();
    }
    if (name == "open") return Open(command);
    if (name == "sample") {
      return Describe(table_->Sample(
          slices, {.timeout = TimeoutOf(command), .fresh = !command.value("peek", false)}));
    }
    if (name == "prefetch") {
      batches_ = table_->Batches(slices, command["ahead"]);
      return Json();
    }
    if (name == "next") return Describe(batches_->Next());
    if (name == "can_sample") {
      RR_ASSIGN_OR_RETURN(const bool can_sample, table_->CanSample(slices));
      return Json(can_sample);
    }
    if (name == "read") {
      RR_ASSIGN_OR_RETURN(const TensorDict records, table_->Read(stream));
      return ValuesOf(records);
    }
    if (name == "update") return Update(command["handles"], command["values"]);
    if (name == "stats") {
      std::vector<size_t> missing;
      RR_ASSIGN_OR_RETURN(const v1::TableStats stats, table_->Stats(&missing));
      return Json{{"size", stats.size()}, {"missing", missing}};
    }
    if (name == "clear") return Done(table_->Clear());
    if (name == "drop_stream") return Done(table_->DropStream(stream));
    if (name == "drop_table") return Done(client_->DropTable("t"));
    if (name == "drain") return Done(client_->Drain(command["shard"]));
    if (name == "shards") return DescribeShards();
    if (name == "write_patterns") return WritePatterns(stream, command["salt"], command["texts"]);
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

  Result Update(const Json& handles, const std::vector<int64_t>& values) {
    std::vector<int64_t> pairs;
    for (const Json& pair : handles) pairs.insert(pairs.end(), {pair[0], pair[1]});
    const int64_t count = std::ssize(values);
    TensorDict patch({count});
    RR_RETURN_IF_ERROR(patch.Set({"value"}, Tensor::Of<int64_t>(values, {count})));
    RR_ASSIGN_OR_RETURN(const Outcomes outcomes,
                        table_->Update(Tensor::Of<int64_t>(pairs, {count, 2}), patch));
    Json applied;
    for (const Outcome outcome : outcomes) applied.push_back(outcome == Outcome::kApplied);
    return applied;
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

  Result WritePatterns(const std::string& stream, size_t salt,
                       const std::vector<std::string>& texts) {
    RR_ASSIGN_OR_RETURN(const TensorDict records, Patterns(salt, texts));
    RR_ASSIGN_OR_RETURN(Writer writer, table_->OpenWriter(stream));
    RR_RETURN_IF_ERROR(writer.Extend(records));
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
