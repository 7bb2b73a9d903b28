# shellcheck shell=bash
# The licence notices of the code that the daemon is built with, from its packages.

# Prints the system's headers and static libraries that went into the daemon of a build folder.
files_compiled_in() {
  local inputs
  inputs=$(ninja -C "$1" -t inputs bin/replayring)
  {
    grep '\.o$' <<<"$inputs" | xargs ninja -C "$1" -t deps &&
      sed -n '/\.a$/p' <<<"$inputs"
  } | sed -n 's|^ *\(/.*\)|\1|p' | sort -u | awk -v own="${root:?is set by ./run}/" 'index($0, own) != 1'
}

# Prints a pattern for each library that a program loads, since dpkg lists some under /usr/lib that
# the loader finds under /lib.
libraries_loaded() { ldd "$1" | sed -n 's|.* => \(/usr\)\?\(/[^ ]*\) .*|*\2|p'; }

# It fails if a file is from no package, and so has no notice.
packages_built_with() {
  { files_compiled_in "$1" && libraries_loaded "$1/bin/replayring"; } |
    xargs --delimiter='\n' dpkg-query --search | sed 's/: .*//; s/, /\n/g' | sort -u
}

heading() { printf '\n======== %s ========\n\n' "$*"; }

# From Debian's copyright files. Arguments: a build folder, and the file to write.
write_notices() {
  local packages package notice digest licence
  local -A first_with
  packages=$(packages_built_with "$1")
  {
    echo "The replayring daemon is built with these Debian packages. The code of some is compiled into"
    echo "it, and the platform wheel bundles the libraries of others. \`apt-get source\` gives their source."
    for package in $packages; do
      heading "$(dpkg-query --show --showformat='${Package} ${Version}' "$package")"
      notice=/usr/share/doc/${package%:*}/copyright
      digest=$(sha256sum <"$notice")
      if [[ -v first_with[$digest] ]]; then
        echo "See ${first_with[$digest]}, above."
      else
        first_with[$digest]=${package%:*}
        cat "$notice"
      fi
    done
    # Debian's notices refer to these files, which other systems lack.
    for licence in /usr/share/common-licenses/*; do
      heading "$licence"
      if [[ -L $licence ]]; then echo "See $(readlink "$licence")."; else cat "$licence"; fi
    done
  } >"$2"
}

# The same from conda-forge's packages. Of what the daemon loads, only glibc is the system's.
write_conda_notices() {
  {
    files_compiled_in "$1" &&
      ldd "$1/bin/replayring" | sed -n 's|.* => \(/.*\) (0x.*|\1|p' | grep -F "${libraries:?}/"
  } | python scripts/conda_notices.py "$libraries" >"$2"
}
