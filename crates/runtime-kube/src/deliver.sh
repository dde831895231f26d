# shellcheck shell=sh
# Takes the guest, $1 bytes long, from stdin. Two callers may do so at once.
part=/.sandbox/guest.$$
head -c "$1" >"$part" && [ "$(wc -c <"$part")" -eq "$1" ] && chmod 755 "$part" || exit
if [ -e /.sandbox/guest ]; then rm "$part"; else mv "$part" /.sandbox/guest; fi || exit
# An exec loses its last output if it exits first, so it waits for the caller to hang up.
echo delivered
read -r _
