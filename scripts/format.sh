# shellcheck shell=bash
# ./run format

need_packages clang-format-19 protobuf-compiler
use_python test
generate_python_stubs client/python
sources '*.cc' '*.h' | xargs clang-format-19 -i
ruff check --quiet --select I --fix
ruff format --quiet
