#!/bin/sh
# Builds the guests' root filesystem in the current directory: root.img, and a
# copy of its static busybox for the initramfs.
set -eu
suite=bookworm
packages="acl apparmor attr bash btrfs-progs busybox-static curl dbus docker.io dosfstools
	e2fsprogs git iproute2 kmod openssh-client procps python3 strace sudo systemd systemd-sysv"

mmdebstrap --quiet --variant=apt --include="$(echo $packages | tr ' ' ,)" \
	--dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/doc/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*' \
	"$suite" root.tar

# The image must record the archive's owners, whoever builds it.
as_root=
[ "$(id -u)" = 0 ] || as_root=fakeroot
$as_root sh -eu <<'END'
mkdir root
tar -C root --numeric-owner -xpf root.tar
echo guest >root/etc/hostname
printf '127.0.0.1 localhost guest\n::1 localhost\n' >root/etc/hosts
: >root/etc/resolv.conf
mke2fs -q -t ext4 -L root -d root root.img 4G >/dev/null
END
cp root/usr/bin/busybox .
rm -rf root root.tar
