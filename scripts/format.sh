# shellcheck shell=bash
# ./run format

need_packages clang-format-19 protobuf-compiler
use_python test
use_go
generate_python_stubs client/python
generate_go_stubs client/go
gofmt -w client/go
sources '*.cc' '*.h' | xargs clang-format-19 -i
ruff check --quiet --select I --fix
ruff format --quiet
