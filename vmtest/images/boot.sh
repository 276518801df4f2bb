#!/bin/sh
# Builds initramfs and modules.img in the current directory, from a static
# busybox ($1) and a kernel's lib/modules directory ($2, or empty).
set -eu
busybox=$1 modules=$2

mkdir -p tree/bin tree/dev tree/sys tree/root tree/modules empty
cp "$busybox" tree/bin/busybox
: >tree/modules/order
if [ -n "$modules" ]; then
	modprobe -d "$modules/../.." -S "$(ls "$modules")" --show-depends \
		-a virtio_pci virtio_blk virtio_console ext4 >needed
	for module in $(awk '$1 == "insmod" && !seen[$2]++ { print $2 }' needed); do
		cp "$module" tree/modules/
		basename "$module" >>tree/modules/order
	done
fi

cat >tree/init <<'END'
#!/bin/busybox sh
set -e
mount -t devtmpfs dev /dev
for module in $(cat /modules/order); do insmod "/modules/$module"; done
mount -t sysfs sys /sys
for driver in pci/drivers/virtio-pci virtio/drivers/virtio_blk virtio/drivers/virtio_console; do
	if [ ! -d "/sys/bus/$driver" ]; then
		echo "vmtest: the kernel lacks ${driver##*/}: build it in, or put lib/modules beside the image"
		exit 1
	fi
done
until [ -b /dev/vdc ]; do sleep 0.1; done
mount -t ext4 /dev/vda /root
mkdir -p /root/vmtest /root/usr/lib/modules
mount -t ext4 /dev/vdb /root/vmtest
mount -t ext4 -o ro /dev/vdc /root/usr/lib/modules
mount --move /dev /root/dev
exec switch_root /root /bin/sh /vmtest/repo/vmtest/guest/init.sh
END
chmod +x tree/init
for applet in cat insmod mkdir mount sleep switch_root; do ln -s busybox "tree/bin/$applet"; done
(cd tree && find . | "$busybox" cpio -o -H newc -R 0:0 2>/dev/null) >initramfs

mke2fs -q -t ext4 -O ^has_journal -d "${modules:-empty}" modules.img 1G >/dev/null
rm -rf tree empty needed
