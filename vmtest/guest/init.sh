#!/bin/sh
# A guest's first process. The kernel hands it VMTEST_HOST from its command line.
set -eu
export PATH=/usr/sbin:/usr/bin

if [ "$VMTEST_HOST" = systemd ]; then
	units=/etc/systemd/system
	cp /vmtest/repo/vmtest/guest/vmtest.service $units/
	ln -s ../vmtest.service $units/multi-user.target.wants/
	# Docker still starts on first use, through its socket.
	rm -rf $units/multi-user.target.wants/docker.service \
		$units/multi-user.target.wants/containerd.service \
		$units/timers.target.wants $units/getty.target.wants
	ln -s /dev/null $units/getty.target
	exec /lib/systemd/systemd
fi

mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t securityfs security /sys/kernel/security
mount -t tmpfs -o mode=755 run /run
mkdir /dev/pts /dev/shm
mount -t devpts -o gid=5,mode=620,ptmxmode=666 devpts /dev/pts
mount -t tmpfs shm /dev/shm
if [ "$VMTEST_HOST" = cgroup-v1 ]; then
	mount -t tmpfs cgroup /sys/fs/cgroup
	mkdir /sys/fs/cgroup/pids
	mount -t cgroup -o pids pids /sys/fs/cgroup/pids
else
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
fi
# As under systemd, so that a mount which escapes its namespace shows.
mount --make-rshared /

# What udev would provide. Opening a node loads its module.
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
[ -e /dev/loop-control ] || mknod -m 660 /dev/loop-control c 10 237
[ -e /dev/fuse ] || mknod /dev/fuse c 10 229
chmod 666 /dev/fuse
hostname guest
ip link set lo up

# The shell stays as process 1 and reaps orphans while it waits.
sh /vmtest/repo/vmtest/guest/job.sh
