#!/bin/bash
# Makes what web.js serves, in the current directory: certificates, a wheel and a repository.
set -euo pipefail
new=(openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256)
"${new[@]}" -subj /CN=authority -addext keyUsage=keyCertSign -keyout authority.key -out authority.pem
"${new[@]}" -subj /CN=server -CA authority.pem -CAkey authority.key -addext basicConstraints=CA:false \
  -addext 'subjectAltName=DNS:web.test,DNS:api.test,DNS:other.test,DNS:*.wild.test' -keyout server.key -out server.pem
"${new[@]}" -subj /CN=own.test -keyout self-signed.key -out self-signed.pem

mkdir demo-1.dist-info
echo 'print("installed")' >demo.py
printf '%s\n' 'Metadata-Version: 2.1' 'Name: demo' 'Version: 1' >demo-1.dist-info/METADATA
printf '%s\n' 'Wheel-Version: 1.0' 'Root-Is-Purelib: true' 'Tag: py3-none-any' >demo-1.dist-info/WHEEL
touch demo-1.dist-info/RECORD requests password
python3 -m zipfile -c demo.whl demo.py demo-1.dist-info

git init -q --bare --initial-branch=main repo.git
