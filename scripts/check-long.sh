# shellcheck shell=bash
# ./run check-long [PART...]

: "${cache:?is set by setup.sh}" "${conda_build_packages:?is set by packages.sh}"
use_python test
use_test_tools

# For each fuzzer. The soak takes twice as long.
export CHECK_SECONDS=${CHECK_SECONDS:-600}

in_parallel() { python -m pytest --numprocesses "$(nproc)" --dist loadfile "$@"; }

# The tests that have a long form, and no part of their own. Many of them mostly wait.
check_seeded() {
  local files shard shards=()
  build_preset release
  export REPLAYRING_LONG_TESTS=1
  for shard in $(seq 0 $(($(nproc) - 1))); do
    GTEST_TOTAL_SHARDS=$(nproc) GTEST_SHARD_INDEX=$shard ctest --preset release --timeout 3600 &
    shards+=($!)
  done
  mapfile -t files < <(grep -l IS_LONG tests/*/test_*.py | grep -vE 'soak|decoding|killed_pipeline|gateway/')
  in_parallel --timeout 3600 "${files[@]}"
  for shard in "${shards[@]}"; do wait "$shard"; done
}

check_grpc_only() {
  build_preset release
  in_parallel --grpc-only tests/e2e tests/parity tests/sb3
}

check_soak() {
  build_daemon
  CHECK_SECONDS=$((2 * CHECK_SECONDS)) REPLAYRING_LONG_TESTS=1 python -m pytest -rP tests/e2e/test_soak.py
}

check_pipeline() {
  build_daemon
  REPLAYRING_LONG_TESTS=1 in_parallel -rP tests/e2e/test_killed_pipeline.py tests/gateway --timeout 1800
}

check_tsan() {
  build_preset tsan unit_tests
  ctest --preset tsan
}

check_asan() {
  build_preset asan
  ctest --preset asan --parallel 2
  # UndefinedBehaviorSanitizer needs a free descriptor to check a pointer, and aborts without one.
  test_programs_in build/asan -m "not measures_memory" -k "not no_descriptor_at_all"
}

# All tests but those of packages and the demo's own set-up, which build for themselves.
test_programs_in() {
  local programs=$PWD/$1/bin
  shift
  cp build/bin/{go_peer,quickstart} "$programs"
  REPLAYRING_DAEMON=$programs/replayring in_parallel --ignore tests/interop/test_packages.py "$@"
}

# What it finds is saved in tests/fuzz/findings, where ./run test runs it from then on.
fuzz_target() {
  local log=build/asan/fuzz-$1.log
  mkdir -p "$cache/corpus/$1"
  FUZZ_TARGET=$1 build/asan/bin/fuzzer "$cache/corpus/$1" -max_total_time="$CHECK_SECONDS" \
    -timeout=30 -malloc_limit_mb=1100 -rss_limit_mb=3000 -close_fd_mask=2 \
    -artifact_prefix="tests/fuzz/findings/$1-" 2>"$log" || { tail -n 60 "$log" && return 1; }
  echo "$1: $(tail -n 1 "$log")"
}

check_fuzz() {
  build_preset asan fuzzer
  export -f fuzz_target
  # shellcheck disable=SC2016
  printf '%s\n' "${FUZZ_TARGETS:-codec requests frames folder decompression configuration}" |
    cache=$cache xargs -n 1 -P "$(nproc)" bash -c 'fuzz_target "$0"'
}

check_decoders() {
  build_daemon
  REPLAYRING_LONG_TESTS=1 python -m pytest -rP tests/e2e/test_decoding.py &
  go -C client/go test -run '^$' -fuzz FuzzDecodeBatch -fuzztime "${CHECK_SECONDS}s" -parallel 1 . | tail -n 30
  wait $!
}

check_current_grpc() {
  # The tests that build programs of their own keep the libraries of build/.
  (
    use_conda_libraries "${conda_build_packages[@]%%=*}"
    configure "$PWD/build/current" release ON
    ninja -C build/current -j "$(nproc)"
    ctest --test-dir build/current --output-on-failure --parallel 2
  )
  test_programs_in build/current
}

# A unity build would hide a header that a file uses and does not include.
check_file_by_file() {
  use_libraries OFF
  configure "$PWD/build/files" release OFF -DREPLAYRING_UNITY_BUILD=OFF -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG
  ninja -C build/files -j "$(nproc)" replayring
}

check_wheel() {
  use_conda_libraries "${conda_build_packages[@]}"
  python -m pytest tests/interop/test_packages.py -k platform_wheel
}

(($# > 0)) || set -- seeded grpc_only tsan asan fuzz decoders soak pipeline current_grpc wheel file_by_file
failed=()
for part in "$@"; do
  started=$SECONDS
  # A function whose status is tested with `||` would go on after its errors.
  set +e
  (
    set -e
    "check_$part"
  )
  status=$?
  set -e
  ((status == 0)) || failed+=("$part")
  say "$part ended with status $status after $((SECONDS - started)) s"
done
((${#failed[@]} == 0)) || { say "these failed: ${failed[*]}" && exit 1; }
