# shellcheck shell=sh disable=SC1090,SC1091
# Reads what a terminal would at a login. What that leaves is where a session starts.
# Its input is one space. It exits with 70, or with 71 if the profile took that space.
__sandbox_path=$PATH
if [ -r /etc/profile ]; then . /etc/profile; fi

__sandbox_rc=
__sandbox_profile=/dev/null
case $- in *i*) __sandbox_rc=$HOME/.bashrc ;; esac
for __sandbox_file in .profile ${BASH_VERSION:+.bash_login .bash_profile}; do
  if [ -r "$HOME/$__sandbox_file" ]; then __sandbox_profile=$HOME/$__sandbox_file; fi
done
# Most profiles read .bashrc themselves. Installers write to it also where none does, and it then goes first.
while read -r __sandbox_entry || [ -n "$__sandbox_entry" ]; do
  case ${__sandbox_entry%%#*} in *.bashrc* | *'. '*.profile* | *source*.profile*) __sandbox_rc= ;; esac
done <"$__sandbox_profile"
if [ -r "$__sandbox_rc" ]; then . "$__sandbox_rc"; fi
. "$__sandbox_profile"

# Debian's profile resets PATH, which would lose the image's toolchain.
# The entries that were dropped go back in, just ahead of the first of the system's.
__sandbox_dropped=
__sandbox_rest=$__sandbox_path:
while [ -n "$__sandbox_rest" ]; do
  __sandbox_entry=${__sandbox_rest%%:*}
  __sandbox_rest=${__sandbox_rest#*:}
  case :${PATH-}$__sandbox_dropped: in
    *:"$__sandbox_entry":*) ;;
    *) __sandbox_dropped=$__sandbox_dropped${__sandbox_entry:+:$__sandbox_entry} ;;
  esac
done
__sandbox_path=
__sandbox_rest=${PATH:+$PATH:}
while [ -n "$__sandbox_rest" ]; do
  __sandbox_entry=${__sandbox_rest%%:*}
  __sandbox_rest=${__sandbox_rest#*:}
  case $__sandbox_entry in /usr/local/sbin | /usr/local/bin | /usr/sbin | /usr/bin | /sbin | /bin)
    __sandbox_path=$__sandbox_path$__sandbox_dropped
    __sandbox_dropped=
    ;;
  esac
  __sandbox_path=$__sandbox_path:$__sandbox_entry
done
__sandbox_path=$__sandbox_path$__sandbox_dropped
export PATH="${__sandbox_path#:}"

# Every command would pay for restoring the functions of bash-completion, and none can use them.
if [ -n "${BASH_COMPLETION_VERSINFO+loaded}" ]; then
  # shellcheck disable=SC2046,SC3044 # Only bash gets here, and a function's name is one word.
  unset -f $(
    shopt -s extdebug
    declare -F $(compgen -A function) | while read -r __sandbox_entry _ __sandbox_file; do
      case $__sandbox_file in *bash[-_]completion*) echo "$__sandbox_entry" ;; esac
    done
  )
  unset _xspecs
fi

IFS='' read -r __sandbox_rest || :
if [ "$__sandbox_rest" = ' ' ]; then exit 70; fi
exit 71
