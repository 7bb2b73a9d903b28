#include "common/wire/codec.h"
#include "common/wire/envelope.h"
#include "server/service/methods.h"
#include "server/service/write_session.h"
#include "tests/table/test_table.h"

namespace replayring {
namespace {

class Requests : public testing::Test {
 protected:
  Requests() {
    Ok(daemon.catalog.Create("t", ParseOptions("stream_capacity: 9 slice_len: 2"), {}));
  }

  static absl::Status Send(WriteSession& session, const Rope& message) {
    return session.Receive(message, {}, {}).OrTimeout().status();
  }

  // An open, a schema, and a chunk of three records.
  static std::vector<Rope> Conversation(
      const std::function<void(v1::WriteRequest::Chunk&)>& spoil = {}) {
    const TensorDict records = MakeRecords(Steps(3));
    v1::WriteRequest open;
    open.mutable_open()->set_table("t");
    open.mutable_open()->add_streams("a");
    open.mutable_open()->set_writer_id(1);
    v1::WriteRequest schema;
    *schema.mutable_schema() = EncodeSchema(Ok(Schema::Of(records, 1)));
    v1::WriteRequest chunk;
    chunk.mutable_chunk()->set_sequence(1);
    chunk.mutable_chunk()->add_run_streams(0);
    chunk.mutable_chunk()->add_run_lengths(3);
    if (spoil) spoil(*chunk.mutable_chunk());
    Rope data;
    for (const auto& [key, leaf] : records.Leaves()) data.Append(leaf.bytes());
    return {Seal(open), Seal(schema), Seal(chunk, data)};
  }

  absl::Status Converse(const std::vector<Rope>& messages) {
    WriteSession session(daemon);
    for (const Rope& message : messages) RR_RETURN_IF_ERROR(Send(session, message));
    return absl::OkStatus();
  }

  int64_t Inserted() { return Ok(daemon.catalog.Find("t"))->Stats().inserted(); }

  TestWorld world;
  Daemon daemon{world.environment};
};

TEST_F(Requests, EveryRpcButWriteHasAUnaryHandler) {
  const auto& service = *v1::SampleRequest::descriptor()->file()->service(0);
  for (int i = 0; i < service.method_count(); ++i) {
    const std::string name(service.method(i)->name());
    EXPECT_EQ(std::ranges::count(UnaryMethods(), name, &UnaryMethod::name), name == "Write" ? 0 : 1)
        << name;
  }
}

TEST_F(Requests, ABadChunkStoresNothing) {
  using Header = v1::WriteRequest::Chunk;
  const auto fails = [&](const std::function<void(Header&)>& spoil, const char* words) {
    return Fails(Converse(Conversation(spoil)), Reason::kBadRequest, words);
  };
  EXPECT_TRUE(fails([](Header& h) { h.set_sequence(0); }, "chunk 0"));
  EXPECT_TRUE(fails([](Header& h) { h.set_run_streams(0, 1); }, "the writer opened 1"));
  EXPECT_TRUE(fails([](Header& h) { h.add_run_streams(0); }, "2 run_streams but 1"));
  EXPECT_TRUE(fails([](Header& h) { h.set_run_lengths(0, 0); }, "0 records need 0 bytes"));
  EXPECT_TRUE(fails([](Header& h) { h.set_run_lengths(0, 1000); }, "key \"id\""));
  const std::vector<Rope> good = Conversation();
  EXPECT_TRUE(Fails(Converse({good[1]}), Reason::kBadRequest, "first message"));
  EXPECT_TRUE(
      Fails(Converse({good[0], good[2]}), Reason::kBadRequest, "`schema` must come before"));
  EXPECT_EQ(Inserted(), 0);
  EXPECT_TRUE(
      Fails(Converse({good[0], good[1], good[2], good[2]}), Reason::kBadRequest, "cannot follow"));
  EXPECT_EQ(Inserted(), 3);
}

}  // namespace
}  // namespace replayring
