package runner

import (
	"cmp"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/callerfile"
)

// withNullStreams calls launch with /dev/null on the marked standard streams,
// which the command inherits from us, and then takes ours back.
func withNullStreams(null [3]bool, launch func() error) error {
	for fd, marked := range null {
		if !marked {
			continue
		}
		null[fd] = false
		saved, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
		if err != nil {
			return err
		}
		if err = callerfile.Null(fd); err == nil {
			err = withNullStreams(null, launch)
		}
		return cmp.Or(err, unix.Dup3(saved, fd, 0), unix.Close(saved))
	}
	return launch()
}
