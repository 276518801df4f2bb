package fsdeny

import "golang.org/x/sys/unix"

// ID identifies a file. The birth time tells apart the files that have had
// one inode number, which ext4 reuses at once.
type ID struct {
	Device, Inode uint64
	Born          unix.StatxTimestamp
}

// Inode is what we need to know of a file. The zero Inode is an absent one.
type Inode struct {
	ID
	Mode      uint32
	Owner     int
	Links     uint32
	Mount     uint64
	MountRoot bool
}

// Stat describes name in dir, or dir itself if name is empty. It follows no
// final symlink and triggers no automount.
func Stat(dir int, name string) (Inode, error) {
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_EMPTY_PATH | unix.AT_STATX_DONT_SYNC
	const fields = unix.STATX_TYPE | unix.STATX_MODE | unix.STATX_UID | unix.STATX_NLINK | unix.STATX_INO | unix.STATX_BTIME | unix.STATX_MNT_ID
	var st unix.Statx_t
	if err := unix.Statx(dir, name, flags, fields, &st); err != nil {
		return Inode{}, err
	}
	return Inode{
		ID:   ID{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino, st.Btime},
		Mode: uint32(st.Mode), Owner: int(st.Uid), Links: st.Nlink,
		Mount: st.Mnt_id, MountRoot: st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0,
	}, nil
}

// Exists reports whether there is a file.
func (i Inode) Exists() bool { return i.Mode != 0 }

// Is reports whether the file has an S_IF type.
func (i Inode) Is(kind uint32) bool { return i.Mode&unix.S_IFMT == kind }

// Readlink returns the target of the symlink name in dir.
func Readlink(dir int, name string) (string, error) {
	var short [256]byte
	buffer := short[:]
	n, err := unix.Readlinkat(dir, name, buffer)
	if n == len(short) {
		buffer = make([]byte, unix.PathMax)
		n, err = unix.Readlinkat(dir, name, buffer)
	}
	if err != nil {
		return "", err
	}
	return string(buffer[:n]), nil
}

// Permission bits of group and others. An ACL's mask shows as the group's.
const (
	othersRead  = 0o044
	othersWrite = 0o022
)

// mayUse reports whether uid might have, or could give itself, a permission.
func (i Inode) mayUse(uid int, bits uint32) bool { return i.Owner == uid || i.Mode&bits != 0 }
