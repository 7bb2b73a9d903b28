# shellcheck shell=bash
# ./run check-long [PART...]

: "${cache:?is set by setup.sh}" "${conda_build_packages:?is set by packages.sh}"
use_python test
use_test_tools

check_seeded() {
  build_preset release
  REPLAYRING_LONG_TESTS=1 ctest --preset release --timeout 3600
  REPLAYRING_LONG_TESTS=1 python -m pytest tests/e2e tests/releases tests/scenarios --timeout 3600 \
    -k 'random_moments or keepalive or random_table or python_examples or interrupts or big_batches'
}

check_grpc_only() {
  build_daemon
  python -m pytest --grpc-only tests/e2e tests/parity tests/sb3
}

check_soak() {
  build_daemon
  REPLAYRING_LONG_TESTS=1 python -m pytest -rP tests/e2e/test_soak.py
}

check_pipeline() {
  build_daemon
  REPLAYRING_LONG_TESTS=1 python -m pytest -rP tests/e2e/test_killed_pipeline.py tests/gateway \
    --timeout 1800
}

check_tsan() {
  build_preset tsan unit_tests
  ctest --preset tsan
}

check_asan() {
  build_preset asan
  ctest --preset asan
  test_programs_in build/asan -m "not measures_memory"
}

# All tests but those of packages and the demo's own set-up, which build for themselves.
test_programs_in() {
  local programs=$PWD/$1/bin
  shift
  cp build/bin/{go_peer,quickstart} "$programs"
  REPLAYRING_DAEMON=$programs/replayring python -m pytest --ignore tests/interop/test_packages.py "$@"
}

# What it finds is saved in tests/fuzz/findings, where ./run test runs it from then on.
fuzz_target() {
  local log=build/asan/fuzz-$1.log
  mkdir -p "$cache/corpus/$1"
  FUZZ_TARGET=$1 build/asan/bin/fuzzer "$cache/corpus/$1" -max_total_time="${FUZZ_SECONDS:-600}" \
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
  go -C client/go test -run '^$' -fuzz FuzzDecodeBatch -fuzztime 10m -parallel 1 . | tail -n 30
  wait $!
}

check_current_grpc() {
  # The tests that build programs of their own keep the libraries of build/.
  (
    use_conda_libraries "${conda_build_packages[@]%%=*}"
    configure "$PWD/build/current" release ON -DREPLAYRING_UNITY_BUILD=OFF
    ninja -C build/current -j "$(nproc)"
    ctest --test-dir build/current --output-on-failure
  )
  test_programs_in build/current
}

check_wheel() (
  use_conda_libraries "${conda_build_packages[@]}"
  python -m pytest tests/interop/test_packages.py -k platform_wheel
)

(($# > 0)) || set -- seeded grpc_only tsan asan fuzz decoders soak pipeline current_grpc wheel
for part in "$@"; do
  "check_$part"
done
