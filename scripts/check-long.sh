# shellcheck shell=bash
# ./run check-long

build_preset release
REPLAYRING_LONG_TESTS=1 ctest --preset release --timeout 3600

use_python test
use_test_tools
REPLAYRING_LONG_TESTS=1 python -m pytest tests/e2e/test_durability.py -k random_moments --timeout 3600

build_preset tsan unit_tests
ctest --preset tsan

build_preset asan
ctest --preset asan
REPLAYRING_DAEMON=$PWD/build/asan/bin/replayring python -m pytest tests/e2e tests/formats -m "not measures_memory"
