#!/bin/sh
# Builds the MD5 tool: `build.sh c` or `build.sh rust`. docs/wasm.md says what to install.
set -eu
cd "$(dirname "$0")"
case "${1:-c}" in
c) clang --target=wasm32-wasi -mexec-model=reactor -O2 -Wl,--strip-all -o md5.wasm md5.c ;;
rust) rustc --target wasm32-unknown-unknown --edition 2024 --crate-type cdylib \
    -O -C lto -C strip=symbols -o md5_rust.wasm md5.rs ;;
*) echo "usage: build.sh c|rust" >&2 && exit 2 ;;
esac
