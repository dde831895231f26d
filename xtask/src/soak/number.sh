# shellcheck shell=sh
# Gives all that a snapshot holds the number $N: files in the workspace, the home and the root, and a variable.
export NUMBER="$N"
for n in $(seq 150); do printf '%s\n%6000s\n' "$N" "$n" >"file-$n"; done
rm -f only-*
echo "$N" | tee "only-$N" >~/number
[ ! -w /etc ] || echo "$N" >/etc/number
