# shellcheck shell=sh
# The soak's command. The first one in a container leaves its number as a "package", which a stop keeps.
# The first one after each start leaves its number in /tmp, which a stop loses.
ln -sn "$NUMBER" /bin/package 2>/dev/null
ln -sn "$NUMBER" /tmp/boot 2>/dev/null
package=$(readlink /bin/package) && boot=$(readlink /tmp/boot) || exit
touch "/shared/$NUMBER"
# A full disk may cut an entry short, so only one that ends in a semicolon counts.
printf '\n%s %s %s %s;' "$NUMBER" "$PRIVATE" "$package" "$boot" >>ledger && sleep "$PAUSE"
