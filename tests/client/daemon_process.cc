#include "tests/client/daemon_process.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

#include "common/base/errors.h"

namespace replayring {

DaemonProcess::DaemonProcess(const std::string& listen, const std::vector<std::string>& flags) {
  std::vector<std::string> words = {DAEMON_PATH, "serve", "--stop-with-stdin", "--listen", listen};
  words.insert(words.end(), flags.begin(), flags.end());
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  std::array<int, 2> input{};
  std::array<int, 2> output{};
  RR_CHECK(pipe2(input.data(), O_CLOEXEC) == 0 && pipe2(output.data(), O_CLOEXEC) == 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
  RR_CHECK(posix_spawn(&pid_, DAEMON_PATH, &actions, nullptr, arguments.data(), environ) == 0);
  posix_spawn_file_actions_destroy(&actions);
  close(input[0]);
  close(output[1]);
  input_ = input[1];

  std::string line;
  for (char next = 0; read(output[0], &next, 1) == 1 && next != '\n';) line += next;
  close(output[0]);
  address_ = line.substr(std::string("listening on ").size());
}

DaemonProcess::~DaemonProcess() {
  close(input_);
  if (pid_ == 0) return;
  Resume();
  int status = 0;
  waitpid(pid_, &status, 0);
  EXPECT_EQ(status, 0);
}

void DaemonProcess::Pause() const {
  kill(pid_, SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void DaemonProcess::Resume() const { kill(pid_, SIGCONT); }

void DaemonProcess::Kill() {
  kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

}  // namespace replayring
