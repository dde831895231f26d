#!/bin/sh
# Installs a built file from /dist, and uses it: `trial.sh binary|wheel NAME-OF-THE-BINARY`.
set -eux
if command -v cargo || command -v rustc; then exit 1; fi
cd /dist
sha256sum -c SHA256SUMS

mkdir /project
if [ "$1" = binary ]; then
  mkdir -p /opt/installed/bin
  cp "$2" /opt/installed/bin/sandbox
else
  python3 -m venv /opt/installed
  /opt/installed/bin/pip install --quiet --no-index ./*manylinux*.whl
fi
PATH=/opt/installed/bin:$PATH
cd /project

echo old >file
sandbox exec --copy-cwd 'echo new >file; cd /tmp; export WHO=world'
# shellcheck disable=SC2016 # The sandbox's shell expands these.
test "$(sandbox exec 'echo hello $WHO from $PWD')" = 'hello world from /tmp'
sandbox apply
test "$(cat file)" = new

# The gate looks a name up, although the system is set to use a module that no static program may load.
if command -v curl; then
  echo 'hosts: systemd [UNAVAIL=continue] files' >/etc/nsswitch.conf
  echo '127.0.0.1 site.test' >>/etc/hosts
  python3 -m http.server --bind 127.0.0.1 8000 2>/dev/null &
  curl --silent --retry 20 --retry-connrefused --retry-delay 1 site.test:8000/file
  test "$(sandbox run --allow site.test:8000 --allow-private 127.0.0.0/8 'curl -sS site.test:8000/file')" = new
fi

if [ "$1" = wheel ]; then
  test "$(python -c 'from sandbox_rs import Sandbox; print(Sandbox.private().exec("pwd").stdout, end="")')" = /workspace
fi
