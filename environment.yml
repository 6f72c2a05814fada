# All that `pip install .` needs on x86-64 Linux, with no root. See docs/installing.md.
name: regrad
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - gxx_linux-64=16
  - sysroot_linux-64=2.17
  - cmake>=3.25
  - ninja
  - cli11
  - fast_float
  - fmt
  - libhwy
  - libjpeg-turbo
  - libpng
  - libtiff
  - libutf8proc
  - libwebp-base
  - nlohmann_json
  - openjpeg
  - re2
  - xbyak
  - xxhash
  - zlib
