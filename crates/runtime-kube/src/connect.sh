# shellcheck shell=sh
# Joins the guest, if this pod is the one with the uid $1.
[ "$SANDBOX_POD_UID" = "$1" ] && exec /.sandbox/guest connect
