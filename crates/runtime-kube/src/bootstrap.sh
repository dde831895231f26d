# shellcheck shell=sh
# A pod's first process, until the guest has been delivered. $1 is the guest's boot file,
# and $2 the seconds to wait.
trap 'exit 143' TERM
start=$PWD
cd /.sandbox && mkdir -p run state || exit
# An emptyDir is open to all, and a lesser user must not be able to swap the guest.
{ chmod 755 . && chmod 700 run state && chmod +t /tmp /var/tmp /run; } 2>/dev/null
printf %s "$1" >boot.json
waited=0
until [ -e guest ]; do
  if sleep 0.05 2>/dev/null; then waited=$((waited + 1)); else sleep 1 && waited=$((waited + 20)) || exit; fi
  [ $waited -lt $(($2 * 20)) ] || { echo "no guest was delivered in $2 s" >&2; exit 1; }
done
cd "$start" || cd / || exit
exec /.sandbox/guest boot
