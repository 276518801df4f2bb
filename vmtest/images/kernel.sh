#!/bin/sh
# Unpacks the kernel that the Debian metapackage $1 names into the current
# directory, as vmlinuz and lib/modules. Nothing is installed. mmdebstrap only
# lends an apt that knows the suite, whatever the host runs.
set -eu
suite=bookworm

mmdebstrap --quiet --variant=extract --extract-hook='
	export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
	cd "$1" &&
	apt-get -qq -o APT::Sandbox::User=root download \
		$(apt-cache depends '"$1"' | sed -n "s/.*Depends: //p") &&
	mv linux-image-*.deb kernel.deb' \
	--extract-hook='download /kernel.deb kernel.deb' "$suite" /dev/null

dpkg-deb -x kernel.deb unpacked
mv unpacked/boot/vmlinuz-* vmlinuz
mv unpacked/boot/config-* config
mkdir lib
mv "$(find unpacked -type d -path '*/lib/modules')" lib/modules
rm -rf unpacked kernel.deb
depmod -b . "$(ls lib/modules)"
