# shellcheck shell=bash disable=SC2154
# Read by each bash before its command arrives. Descriptor 118 takes the dumps; see dump.rs.
# Every command pays for each line here, which is parsed and then dumped, so rare cases belong elsewhere.
#
# A user's function may have the name of any command, so each one here goes through `builtin`, and
# `((1))` stands for `:`. A function named `builtin` itself is removed first.
unset __sandbox_lib

__sandbox_dump() {
  builtin printf '\0%s\0' "$1"
  builtin pwd -L
  builtin printf '\0'
  builtin umask
  builtin printf '\0'
  builtin declare -p
  builtin printf '\0'
  builtin alias -p
  builtin printf '\0'
  [[ ${__sandbox_plain-} ]] || builtin declare -F
  builtin printf '\0'
  [[ ${__sandbox_plain-} ]] || builtin declare -f
  builtin printf '\0end'
} >&118 2>/dev/null

# It leaves $? as it found it. Callers add `&& ((1))`, so that this is no failure to `set -e`.
__sandbox_save() {
  # The dump takes the shell's options from here, since POSIX mode changes some.
  __sandbox_status=$? __sandbox_options=${BASHOPTS-}
  # Only in that mode does `unset` beat a function of its name.
  if [[ -o posix ]]; then
    unset -f builtin
  else
    POSIXLY_CORRECT=y
    unset -f builtin
    unset POSIXLY_CORRECT
  fi
  builtin set +xv
  builtin trap - DEBUG RETURN
  if [[ ${BASHPID-$$} == "$$" && -z ${__sandbox_saved-} ]]; then
    __sandbox_saved=1
    builtin unset __sandbox_cmd
    # Under `ulimit -f` the dump must fail, not kill. An empty file then tells the guest so.
    builtin trap '' XFSZ
    "__sandbox_dump${__sandbox_variables+_many}" after || builtin : >|/proc/self/fd/118 || ((1))
  fi
  builtin return "$__sandbox_status"
}
readonly -f __sandbox_dump __sandbox_save

# The script may replace the EXIT trap, so `exit` and the script's end save too.
exit() {
  { FUNCNEST='' __sandbox_save && ((1)); } >/dev/null 2>&1
  builtin exit "$@"
}

trap '{ FUNCNEST="" \__sandbox_save && ((1)); } >/dev/null 2>&1' EXIT
