#!/bin/sh
set -e
archive=$1 source=$2 target=$3 owner=$4 mode=$5
trap 'cd /; rm -rf "$archive" "$archive.d"' EXIT
mkdir "$archive.d"
tar -xof "$archive" -C "$archive.d"
cd "$archive.d"
case $owner in
  '') ;;
  *:*) chown -hR -- "$owner" . ;;
  *) chown -hR -- "$owner:$(id -g -- "$owner" 2>/dev/null || echo "$owner")" . ;;
esac
[ -z "$mode" ] || chmod -R -- "$mode" .

# Makes a directory and those above it, for the owner of the files.
make_dir() {
  [ ! -d "$1" ] || return 0
  make_dir "$(dirname -- "$1")"
  mkdir -p -- "$1"
  chown -- "$(stat -c %u:%g .)" "$1"
}

IFS=
# shellcheck disable=SC2086 # It is a pattern, unless a file has that very name.
if [ -e "./$source" ] || [ -L "./$source" ]; then set -- "./$source"; else set -- ./$source; fi
[ $# = 1 ] || target=$target/
for match; do
  if [ -d "$match" ] && [ ! -L "$match" ]; then
    make_dir "$target"
    for entry in "$match"/* "$match"/.[!.]* "$match"/..?*; do
      if [ -e "$entry" ] || [ -L "$entry" ]; then cp -af -- "$entry" "$target/"; fi
    done
  else
    case $target in */) make_dir "$target" ;; *) make_dir "$(dirname -- "$target")" ;; esac
    cp -af -- "$match" "$target"
  fi
done
