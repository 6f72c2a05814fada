# What scripts/windows, scripts/macos and scripts/wheel share. They set `toolchain`, a CMake file or
# nothing, and `root`, the folder for the other system's libraries.

jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# Headers that are the same on all systems: of libraries that have nothing else, and of those that
# are opened at run time.
copy_headers() {
  mkdir -p "$root"/usr/{include,share/cmake}
  cp -rLpu /usr/include/{CLI,fast_float,nlohmann,xbyak,xxhash.h} \
    /usr/include/{webp,openjpeg-2.5} /usr/include/*-linux-gnu/tiff*.h "$@" "$root/usr/include"
  cp -rLpu /usr/share/cmake/{CLI11,nlohmann_json} "$root/usr/share/cmake"
}

# Debian leaves out what can be generated.
make_re2_tables() {
  PATH=/usr/bin:$PATH make -C ./*/ REBUILD_TABLES=1 re2/{perl_groups,unicode_{casefold,groups}}.cc
}

# library PACKAGE [CMAKE OPTION...] builds one of Debian's source packages into the root, once.
library() {
  local package=$1 work=$root/work/$1
  shift
  [[ ! -e $root/built/$package ]] || return 0
  echo "building $package" >&2
  local apt=(apt-get -qq -o Dir::Etc::sourcelist="$root/apt/sources.list" -o Dir::Etc::sourceparts=-
    -o Dir::State::lists="$root/apt/lists" -o Dir::Cache="$root/apt/cache")
  if [[ ! -e $root/apt/updated ]]; then
    mkdir -p "$root"/apt/{lists/partial,cache}
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' \
      'Origin: Debian' 'Identifier: Packages' | sort -u >"$root/apt/sources.list"
    "${apt[@]}" update
    touch "$root/apt/updated"
  fi
  rm -rf "$work"
  mkdir -p "$work" "$root/built"
  (
    cd "$work"
    "${apt[@]}" source "$package" && { [[ $package != re2 ]] || make_re2_tables; } &&
      cmake -S ./*/ -B build -G Ninja ${toolchain:+--toolchain "$toolchain"} -DCROSS_ROOT="$root" \
        -DCMAKE_INSTALL_PREFIX="$root/usr" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DBUILD_TESTING=OFF "$@" &&
      cmake --build build --parallel "$jobs" --target install
  ) >"$work/log" 2>&1 || { cat "$work/log" >&2 && return 1; }
  rm -r "$work"
  touch "$root/built/$package"
}

linked_libraries() {
  scripts/setup dpkg-dev unicode-data python3-six
  library fmtlib -DFMT_TEST=OFF -DFMT_DOC=OFF
  library highway -DHWY_ENABLE_CONTRIB=OFF -DHWY_ENABLE_EXAMPLES=OFF -DHWY_ENABLE_TESTS=OFF
  library re2 -DRE2_BUILD_TESTING=OFF
  library utf8proc -DBUILD_SHARED_LIBS=ON
}

# build FOLDER [CMAKE OPTION...]
build() {
  cmake -B "$@" -G Ninja --toolchain "$toolchain" -DCROSS_ROOT="$root" --log-level=WARNING
  cmake --build "$1" --parallel "$jobs"
}

# check_sources 'SYSTEM|...' COMPILER... compiles the files of those systems, as one. It needs no
# library to be built.
check_sources() {
  local systems=$1
  shift
  mkdir -p "$root/check"
  cp -rLpu /usr/include/{fmt,xxhash.h} "$root/check"
  find src cli -regextype egrep -regex ".*/($systems)/[^/]*\.cpp" -printf '#include "%p"\n' |
    sort >"$root/check/all.cpp"
  "$@" -std=c++20 -Wall -Wextra -Werror -Wno-missing-field-initializers -I. -Iinclude -Isrc \
    -isystem "$root/check" -c "$root/check/all.cpp" -o "$root/check/all.o"
}
