# shellcheck shell=sh disable=SC1090,SC1091
# Reads the login profile, once for each user. What it leaves is where every session starts.
__sandbox_path=$PATH
if [ -r /etc/profile ]; then . /etc/profile; fi
for __sandbox_file in ${BASH_VERSION:+.bash_profile .bash_login} .profile; do
  if [ -r "$HOME/$__sandbox_file" ]; then
    . "$HOME/$__sandbox_file"
    break
  fi
done

# Debian's profile resets PATH, which would lose the image's toolchain. The image's entries stay in front.
__sandbox_rest=$PATH:
while [ -n "$__sandbox_rest" ]; do
  __sandbox_entry=${__sandbox_rest%%:*}
  __sandbox_rest=${__sandbox_rest#*:}
  case :$__sandbox_path: in
    *:"$__sandbox_entry":*) ;;
    *) __sandbox_path=$__sandbox_path${__sandbox_entry:+:$__sandbox_entry} ;;
  esac
done
export PATH="$__sandbox_path"
