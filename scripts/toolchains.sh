# shellcheck shell=bash
# The toolchains of the other languages, and the programs that the checks run.

: "${cache:?is set by setup.sh}" "${root:?is set by ./run}"
export PATH=$cache/go/bin:$PATH:$cache/tools

# Any Go can download a newer one, as a module.
install_go() {
  local release=go1.26.8 folder
  need_program go golang-go go-nocgo || return
  say "installing $release into $cache/go"
  folder=$(cd / && go mod download -json "golang.org/toolchain@v0.0.1-$release.linux-$(go env GOARCH)" |
    sed -n 's/.*"Dir": "\(.*\)",/\1/p')
  [[ -d $folder ]] || return 1
  cp -r --no-preserve=mode "$folder" "$cache/go"
  chmod -R +x "$cache/go/bin" "$cache/go/pkg/tool"
  find "$cache/go" -name _go.mod -execdir mv _go.mod go.mod ';'
}

has_go() { (cd "$root/client/go" && GOTOOLCHAIN=local go list -m) >/dev/null 2>&1; }

use_go() { has_go || { exclusively "$cache/tools.lock" install_go && hash -r && has_go; }; }

# Prints the path of a program from scripts/tools/go.mod, once it is built.
go_tool() { go -C "$root/scripts/tools" tool -n "$1"; }

use_node() { need_program npm "nodejs npm" nodejs; }

use_java() { need_program javac default-jdk-headless "openjdk=17 maven" && need_program mvn maven maven; }

use_buf() {
  local release=1.76.0
  use_node
  [[ -d $cache/buf-$release ]] ||
    npm install --silent --no-audit --prefix "$cache/buf-$release" "@bufbuild/buf@$release" >&2
  export PATH=$cache/buf-$release/node_modules/.bin:$PATH
}

# From Debian 13 on, it has a package of its own.
download_promtool() { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; }

# conda-forge's prometheus lacks it. This needs no root, once apt has its lists.
unpack_promtool() {
  [[ -x $cache/tools/promtool ]] && return
  has_recent_apt || return
  say "unpacking promtool from the system's package into $cache/tools"
  local folder
  folder=$(mktemp -d)
  # Installing prometheus would also start a server.
  (cd "$folder" && { download_promtool || { can_be_root && update_packages && download_promtool; }; }) &&
    dpkg-deb --extract "$folder"/*.deb "$folder" &&
    install -D "$folder/usr/bin/promtool" "$cache/tools/promtool" &&
    rm -r "$folder"
}

# Puts the programs that the tests run on the path. Tests skip a group whose program is missing, and
# under CI that is a failure.
use_test_tools() {
  use_uv
  if apt_can_serve; then
    need_packages iproute2 git dpkg-dev file
  else
    need_program python3.10 python3.10 python=3.10 || say "uv will download the oldest Python to test"
  fi
  command -v promtool >/dev/null || exclusively "$cache/tools.lock" unpack_promtool ||
    say "there is no promtool: its tests are left out"
  use_node || say "there is no Node.js: its tests are left out"
  use_java || say "there is no Java: its tests are left out"
  if use_go; then
    install -D "$(go_tool grpcurl)" "$cache/tools/grpcurl"
    go -C "$root/client/go" build -o "$root/build/bin/" ./examples/... ./internal/...
  else
    say "there is no Go that is new enough: its tests, and those of grpcurl, are left out"
  fi
}

generate_go_stubs() {
  protoc --proto_path="$root/proto" --plugin=protoc-gen-go="$(go_tool protoc-gen-go)" \
    --go_out="$1" --go_opt=module=replayring "$root"/proto/replayring/v1/*.proto
}
