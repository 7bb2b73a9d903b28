#include <sys/socket.h>

#include <array>
#include <cstring>

#include "common/base/errors.h"
#include "server/transport/framed_socket.h"
#include "tests/fuzz/targets.h"

namespace replayring::fuzz {
namespace {

std::string FrameOf(absl::string_view name, absl::string_view body, bool is_lent = false) {
  const RequestFrame frame{static_cast<uint32_t>(body.size()), static_cast<uint16_t>(name.size()),
                           static_cast<uint16_t>(is_lent)};
  return absl::StrCat(absl::string_view(reinterpret_cast<const char*>(&frame), sizeof(frame)), name,
                      body);
}

// Answers with the request's body, and checks that the client gets it whole.
void CheckEcho(FramedSocket& daemon, int client, absl::string_view body) {
  Rope reply = Bytes::Own(std::string(body.substr(0, body.size() / 3)));
  reply.Append(Bytes::Own(std::string(body.substr(body.size() / 3))));
  daemon.Queue({}, reply);
  std::string received(sizeof(ReplyFrame) + body.size(), 0);
  for (size_t done = 0; done < received.size();) {
    RR_CHECK(daemon.Flush());
    const ssize_t size = recv(client, &received[done], received.size() - done, MSG_DONTWAIT);
    RR_CHECK(size > 0);
    done += size;
  }
  ReplyFrame frame;
  std::memcpy(&frame, received.data(), sizeof(frame));
  RR_CHECK(!daemon.has_output() && frame.body_bytes == body.size() &&
           absl::string_view(received).substr(sizeof(frame)) == body);
}

struct Framing {
  // The frames that were read, encoded again.
  std::string taken;
  bool is_refused = false;
};

Framing ReadInPieces(absl::string_view input, size_t piece_bytes) {
  std::array<int, 2> ends{};
  RR_CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
  const Descriptor client(ends[0]);
  FramedSocket daemon{Descriptor(ends[1])};
  Framing framing;
  while (!daemon.has_ended()) {
    const ssize_t sent =
        send(client.get(), input.data(), std::min(piece_bytes, input.size()), MSG_DONTWAIT);
    RR_CHECK(sent >= 0);
    input.remove_prefix(sent);
    if (input.empty()) shutdown(client.get(), SHUT_WR);
    for (daemon.NoteReadable(input.empty()); daemon.may_have_more(); daemon.Shrink()) {
      const auto next = daemon.Next();
      framing.is_refused = !next.ok();
      if (framing.is_refused) return framing;
      if (const std::optional<FramedSocket::Request>& request = *next) {
        RR_CHECK(!request->is_lent || request->body.size() == sizeof(LentRequest));
        framing.taken += FrameOf(request->name, request->body, request->is_lent);
        CheckEcho(daemon, client.get(), request->body);
      }
    }
    RR_CHECK(daemon.has_ended() == input.empty());
  }
  return framing;
}

}  // namespace

bool RunFrames(absl::string_view input) {
  const Framing whole = ReadInPieces(input, input.size());
  RR_CHECK(input.substr(0, whole.taken.size()) == whole.taken);
  RR_CHECK(whole.is_refused == (whole.taken.size() < input.size()));
  // How the bytes arrive makes no difference.
  const Framing pieces = ReadInPieces(input, 1 + input.size() / 50 + input.size() % 7);
  RR_CHECK(pieces.taken == whole.taken && pieces.is_refused == whole.is_refused);
  return !whole.is_refused;
}

std::vector<std::string> FrameSeeds() {
  const std::string calls = FrameOf(kHelloFrame, "ticket") + FrameOf("ListTables", "") +
                            FrameOf("Write", std::string(sizeof(LentRequest), 1), true);
  return {calls, calls + FrameOf("Update", std::string(kMaxInlineRequestBytes, 'x')) + calls};
}

}  // namespace replayring::fuzz
