# shellcheck shell=bash
# Read by each bash before its command arrives. Descriptor 118 takes the dumps; see dump.rs.
unset __sandbox_lib

__sandbox_dump() {
  builtin printf '\0%s\0%s\0' "$1" "${PWD-}"
  builtin umask
  builtin printf '\0'
  builtin declare -p
  builtin printf '\0'
  builtin alias -p
  builtin printf '\0'
  builtin declare -F
  builtin printf '\0'
  builtin declare -f
  builtin printf '\0end'
} >&118 2>/dev/null

# It leaves $? as it found it. Callers add `&& :`, so that this is no failure to `set -e`.
__sandbox_save() {
  __sandbox_status=$?
  builtin set +xv
  builtin trap - DEBUG RETURN
  if [[ $BASH_SUBSHELL == 0 && -z ${__sandbox_saved-} ]]; then
    __sandbox_saved=1
    __sandbox_dump after || :
  fi
  builtin return "$__sandbox_status"
}
readonly -f __sandbox_dump __sandbox_save

# The script may replace the EXIT trap, so `exit` and the script's end save too.
exit() {
  { __sandbox_save && :; } >/dev/null 2>&1
  builtin exit "$@"
}

trap '{ __sandbox_save && :; } >/dev/null 2>&1' EXIT
