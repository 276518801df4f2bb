package mounts

// Kind is what a type of filesystem means for protecting paths.
type Kind uint8

// The kinds of filesystem.
const (
	// Foreign filesystems can show one file under names that the mount table
	// does not reveal, or change without this kernel seeing it: FUSE, network
	// and case-folding filesystems, and any that is not known here.
	Foreign Kind = iota
	// Local filesystems keep the rules that protection rests on.
	Local
	// Immutable filesystems cannot be written at all.
	Immutable
	// Settings filesystems control the kernel, and are read-only in a sandbox.
	Settings
	// Virtual filesystems hold no stored files.
	Virtual
)

// KindOf classifies a mount.
func KindOf(m *Mount) Kind {
	switch m.FSType {
	case "ext2", "ext3", "ext4", "xfs", "btrfs", "tmpfs", "ramfs", "rootfs", "overlay":
		return Local
	case "squashfs", "erofs":
		return Immutable
	case "proc", "sysfs", "cgroup", "cgroup2", "bpf", "debugfs", "tracefs", "securityfs", "configfs", "binfmt_misc",
		"efivarfs", "pstore", "selinuxfs", "smackfs", "fusectl", "resctrl", "nfsd", "rpc_pipefs", "devtmpfs":
		return Settings
	case "devpts", "mqueue", "hugetlbfs", "nsfs", "autofs":
		return Virtual
	}
	return Foreign
}
