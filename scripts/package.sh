# shellcheck shell=bash
# ./run package [deb]

build_daemon
need_packages dpkg-dev file
mkdir -p dist
cpack --config build/CPackConfig.cmake -B build/deb >&2
cp build/deb/*.deb dist/
