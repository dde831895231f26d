# shellcheck shell=sh
# The steps of a pod's init container. Calls to those that are needed are appended.

# The guest reports these to the first command.
left_out() { echo "$1" >>/.sandbox/left-out; }

# Sets $from to the image's directory for $1. Fails if there is nothing to copy.
find_source() {
  from=$1
  if [ "$1" = /root ]; then
    case ${HOME:-/} in / | /tmp | /bin | /sbin | /usr/* | /dev | /var | /workspace) ;; *) [ ! -d "$HOME" ] || from=$HOME ;; esac
  fi
  for entry in "$from"/* "$from"/.[!.]*; do
    if [ -e "$entry" ] || [ -L "$entry" ]; then
      command -v cp >/dev/null && return
      left_out "the image's $from, since the image has no cp to copy it with"
      break
    fi
  done
  return 1
}

# A user who is not root may be unable to read some of it, or to keep its owners. Any other failure counts.
copy() {
  errors=$(LC_ALL=C cp -a "$from/." "$1" 2>&1) && return
  while IFS= read -r line; do
    case $line in
      *'Permission denied') left_out "a part of the image's $from: $line" ;;
      *'not permitted') ;;
      *) echo "cannot copy the image's $from: $line" >&2 && return 1 ;;
    esac
  done <<END
$errors
END
}

# The durable directory $2, for $1, gets its name only once it is whole.
durable() {
  [ ! -e "$2" ] || return 0
  draft=$2.unfinished-$SANDBOX_POD_UID
  rm -rf "$2".unfinished-*
  mkdir "$draft" 2>/dev/null || return 0
  if find_source "$1"; then copy "$draft" || { rm -rf "$draft"; exit 1; }; fi
  chmod 1777 "$draft"
  if [ -e "$2" ]; then rm -rf "$draft"; else mv "$draft" "$2" || exit; fi
}

# The directory in memory $2, for $1, takes up to $3 KiB.
in_memory() {
  find_source "$1" || return 0
  size=$(du -sk "$from/." 2>/dev/null)
  size=${size%%[!0-9]*}
  if [ "${size:-0}" -le "$3" ]; then
    copy "$2" || exit
  else
    left_out "the image's $from, which is too large for a directory in memory; use \`persistent\`, or set \`layout\` to image"
  fi
}

report_workdir() {
  case $PWD in
    / | /root | /workspace) ;;
    *) left_out "the image's WORKDIR, $PWD; set \`layout\` to image to use the image as it is" ;;
  esac
}

# Writes the table /etc/$1 to /.sandbox, with the row user:x:$2:$3 unless it has that id.
copy_with_row() {
  has=
  while IFS= read -r row || [ -n "$row" ]; do
    printf '%s\n' "$row"
    case ${row#*:*:} in "$2":*) has=1 ;; esac
  done <"/etc/$1" >"/.sandbox/$1"
  [ -n "$has" ] || echo "user:x:$2:$3" >>"/.sandbox/$1"
}

name_user() {
  while read -r key id _; do
    case $key in Uid:) uid=$id ;; Gid:) gid=$id ;; esac
  done </proc/self/status
  copy_with_row passwd "$uid" "$gid::/root:/bin/sh"
  copy_with_row group "$gid" ''
}

