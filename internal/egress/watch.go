package egress

import (
	"encoding/binary"
	"errors"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"agentsuite-provider/bpf"
)

// watch reads denials from the kernel's ring buffer.
type watch struct {
	denied   func(Denial)
	hostPIDs bool

	ring, lost *ebpf.Map
	reader     *ringbuf.Reader
	// reported is how much of the count in lost has been delivered.
	reported uint64
	done     chan error
}

func startWatch(spec *ebpf.CollectionSpec, denied func(Denial)) (*watch, error) {
	w := &watch{denied: denied, done: make(chan error, 1)}
	if err := w.open(spec); err != nil {
		return nil, errors.Join(err, w.ring.Close(), w.lost.Close())
	}
	go func() { w.done <- w.follow() }()
	return w, nil
}

func (w *watch) open(spec *ebpf.CollectionSpec) (err error) {
	if w.hostPIDs, err = inHostPIDNamespace(); err != nil {
		return err
	}
	if w.lost, err = newMap(*spec.Maps[bpf.FilterMapLost]); err != nil {
		return err
	}
	if w.ring, err = newMap(*spec.Maps[bpf.FilterMapDenials]); err != nil {
		return err
	}
	w.reader, err = ringbuf.NewReader(w.ring)
	return err
}

// follow delivers denials until stop flushes the reader.
func (w *watch) follow() error {
	var record ringbuf.Record
	for {
		err := w.reader.ReadInto(&record)
		if errors.Is(err, ringbuf.ErrFlushed) {
			return w.reportLost()
		}
		if err != nil {
			return err
		}
		var denial bpf.FilterDenial
		if _, err := binary.Decode(record.RawSample, binary.NativeEndian, &denial); err != nil {
			return err
		}
		w.denied(denialOf(denial, w.hostPIDs))
		// Only a full buffer loses denials, so a look each time it empties misses none.
		if record.Remaining == 0 {
			if err := w.reportLost(); err != nil {
				return err
			}
		}
	}
}

func (w *watch) reportLost() error {
	var lost uint64
	err := w.lost.Lookup(uint32(0), &lost)
	if err == nil && lost > w.reported {
		w.denied(Denial{Lost: lost - w.reported})
		w.reported = lost
	}
	return err
}

// stop delivers what is left and frees the buffer.
func (w *watch) stop() error {
	err := w.reader.Flush()
	if err == nil {
		err = <-w.done
	}
	if err := errors.Join(err, w.reader.Close(), w.ring.Close(), w.lost.Close()); err != nil {
		return bpfRefusal("read denials", err)
	}
	return nil
}
