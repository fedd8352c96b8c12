#!/bin/sh
# Makes a certificate authority in DIR, unless there is one, and a certificate for each NAME.
# With GRANT set, the certificates are for guests.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 DIR NAME..." >&2; exit 2; }
umask 077
mkdir -p -- "$1"
cd -- "$1"
shift

new_key() {
    [ ! -e "$1" ] || { echo "$1 exists already: move it away, or choose another name" >&2; exit 2; }
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$1"
}

if [ ! -e ca.pem ]; then
    new_key ca.key
    openssl req -x509 -key ca.key -out ca.pem -days 7300 -subj "/CN=dotset $(openssl rand -hex 8)"
fi

usage=serverAuth,clientAuth
grant=
if [ -n "${GRANT-}" ]; then
    arc=1.2.840.113556.1.8000.2554.21859.11989.23354.17926.46366.10108455.11804517
    usage=$arc.1
    grant="-addext $arc.2=ASN1:FORMAT:HEX,OCTETSTRING:$(printf %s "$GRANT" | od -An -v -tx1 | tr -d ' \n')"
fi

for name; do
    new_key "./$name.key"
    openssl req -x509 -CA ca.pem -CAkey ca.key -key "./$name.key" -out "./$name.pem" \
        -days 3650 -utf8 -subj "/CN=$name" \
        -addext basicConstraints=critical,CA:FALSE \
        -addext keyUsage=critical,digitalSignature \
        -addext "extendedKeyUsage=$usage" $grant
done
