package launch

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"agentsuite-provider/internal/refusal"

	"golang.org/x/sys/unix"
)

// User is who the command runs as.
type User struct {
	UID, GID int
	// Changed means that it is not who we are. Only then are the rest set;
	// Name and Home stay empty for a user that /etc/passwd does not list.
	Changed    bool
	Groups     []uint32
	Name, Home string
}

// ChooseUser returns the user that spec names, else sudo's caller if we are
// root, else ourselves.
func ChooseUser(spec string, privileged bool) (User, error) {
	self := User{UID: os.Geteuid(), GID: os.Getegid()}
	if self.UID != os.Getuid() || self.GID != os.Getgid() {
		return User{}, refusal.New(refusal.User, "started set-user-ID or set-group-ID", "clear those bits, and use sudo")
	}
	if sudo := os.Getenv("SUDO_UID"); spec == "" && sudo != "" && self.UID == 0 && privileged {
		spec = strings.TrimSuffix(sudo+":"+os.Getenv("SUDO_GID"), ":")
	}
	if spec == "" {
		return self, nil
	}
	u, err := lookUp(spec)
	switch {
	case err != nil:
		return u, refusal.New(refusal.User, fmt.Sprintf("--user %s: %v", spec, err), "name a user in /etc/passwd, or give UID:GID as numbers")
	case u.UID == self.UID && u.GID == self.GID:
		return self, nil
	case !privileged:
		return u, refusal.New(refusal.User, "--user "+spec+" needs privilege", "run with sudo, or leave --user out")
	case u.Name == "" && strconv.Itoa(u.UID) == os.Getenv("SUDO_UID"):
		// A static program reads only /etc/passwd, but sudo has asked LDAP too.
		u.Name, u.Home = os.Getenv("SUDO_USER"), cmp.Or(os.Getenv("SUDO_HOME"), "/")
	}
	return u, nil
}

func lookUp(spec string) (User, error) {
	name, group, hasGroup := strings.Cut(spec, ":")
	u := User{Changed: true}
	var account *user.User
	var err error
	if u.UID, err = parseID(name); err != nil {
		if account, err = user.Lookup(name); err != nil {
			return u, err
		}
	} else if account, err = user.LookupId(name); err != nil {
		account = &user.User{Uid: name, Gid: name}
	}
	ids := []string{account.Uid, account.Gid}
	if hasGroup {
		if _, err := parseID(group); err != nil {
			entry, err := user.LookupGroup(group)
			if err != nil {
				return u, err
			}
			group = entry.Gid
		}
		ids[1] = group
	}
	if account.Username != "" {
		more, err := account.GroupIds()
		if err != nil {
			return u, err
		}
		ids = append(ids, more...)
	}
	for _, text := range ids {
		id, err := parseID(text)
		if err != nil {
			return u, err
		}
		u.Groups = append(u.Groups, uint32(id))
	}
	u.UID, u.GID, u.Name, u.Home = int(u.Groups[0]), int(u.Groups[1]), account.Username, account.HomeDir
	u.Groups = slices.Compact(slices.Sorted(slices.Values(u.Groups[1:])))
	return u, nil
}

// parseID refuses the id that setresuid would take for "no change".
func parseID(text string) (int, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	if err == nil && id == 1<<32-1 {
		err = strconv.ErrRange
	}
	return int(id), err
}

// String is the user's name, or else its number.
func (u User) String() string {
	if u.Name != "" {
		return u.Name
	}
	if account, err := user.LookupId(strconv.Itoa(u.UID)); err == nil {
		return account.Username
	}
	return strconv.Itoa(u.UID)
}

// Environ gives a changed user its HOME, USER and LOGNAME.
func (u User) Environ(env []string) []string {
	if !u.Changed {
		return env
	}
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == "HOME" || name == "USER" || name == "LOGNAME"
	})
	if u.Name == "" {
		return append(env, "HOME=/")
	}
	return append(env, "HOME="+u.Home, "USER="+u.Name, "LOGNAME="+u.Name)
}

// Become makes the calling thread, and no other, the user. It keeps its
// permitted capabilities. All three ids change, as FUSE compares them all.
func (u User) Become() error {
	if !u.Changed {
		return nil
	}
	if err := unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0); err != nil {
		return err
	}
	uid, gid := uintptr(u.UID), uintptr(u.GID)
	_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(u.Groups)), uintptr(unsafe.Pointer(&u.Groups[0])), 0)
	if errno == 0 {
		_, _, errno = unix.RawSyscall(unix.SYS_SETRESGID, gid, gid, gid)
	}
	if errno == 0 {
		_, _, errno = unix.RawSyscall(unix.SYS_SETRESUID, uid, uid, uid)
	}
	if errno != 0 {
		return errno
	}
	return nil
}
