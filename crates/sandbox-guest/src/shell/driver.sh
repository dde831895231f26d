# shellcheck shell=sh
# Read by each POSIX shell before its command arrives. Descriptor 118 takes the dumps; see dump.rs.
# It is named by its path, since dash knows no descriptor above 9.
unset __sandbox_lib

__sandbox_dump() {
  command printf '\0%s\0' "$1"
  command pwd -L
  command printf '\0'
  command umask
  command printf '\0'
  export -p
  command printf '\0\0\0\0end'
} >>/proc/self/fd/118 2>/dev/null

# It leaves $? as it found it. Callers add `&& :`, so that this is no failure to `set -e`.
__sandbox_save() {
  __sandbox_status=$?
  set +xv
  # A user's function may have the name of any command but a special one, such as `unset`.
  unset -f command
  IFS=' ' command read -r __sandbox_pid __sandbox_rest </proc/self/stat || :
  case ${__sandbox_pid-}:${__sandbox_saved-} in "$$":)
    __sandbox_saved=1
    # Under `ulimit -f` the dump must fail, not kill. An empty file then tells the guest so.
    trap '' XFSZ
    __sandbox_dump after || command true >|/proc/self/fd/118 || :
    ;;
  esac
  return "$__sandbox_status"
}

# The script may replace the EXIT trap, so `exit` and the script's end save too.
__sandbox_exit() {
  { __sandbox_save && :; } 2>/dev/null
  exit "$@"
}

alias exit=__sandbox_exit
trap '{ \__sandbox_save && \:; } 2>/dev/null' EXIT
