#!/bin/sh
# usage: install.sh BINARIES DESTDIR PREFIX
# Lays out an installation. `make install`, the tarballs and the .deb all use it.
set -eu
binaries=$1 prefix=$3 root=$2$3
umask 022

put() {
	directory=$1
	shift
	install -D -m 644 -t "$root/$directory" "$@"
}

install -D -t "$root/bin" "$binaries/agentsuite-provider" "$binaries/agentsuite-broker"
mkdir -p "$root/lib/systemd/system" "$root/share"
for unit in packaging/*.service packaging/*.socket; do
	sed -E "s#/usr/(bin|share/doc)/agentsuite-#$prefix/\\1/agentsuite-#" "$unit" >"$root/lib/systemd/system/${unit##*/}"
done
cp -R --no-preserve=mode bin/share/. "$root/share"
put share/agentsuite-provider packaging/apparmor.profile
put share/agentsuite-provider/schemas schemas/*.json
put share/doc/agentsuite-provider README.md CHANGELOG.md LICENSE
put share/doc/agentsuite-provider/docs docs/*.md
# The manual links to these two.
put share/doc/agentsuite-provider/schemas schemas/*.json
cp -R --no-preserve=mode examples "$root/share/doc/agentsuite-provider"
