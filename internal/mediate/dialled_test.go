package mediate

import "testing"

func TestDialsThatNeverArriveAreForgotten(t *testing.T) {
	var m Mediator
	const last = 2 * dialsKept
	for cookie := range last + 1 {
		m.dialled.add(uint64(cookie), Dialler{PID: cookie})
	}
	for cookie, kept := range map[int]bool{0: false, last - dialsKept: true, last: true} {
		if who, ok := m.Dialled(uint64(cookie)); ok != kept || kept && who.PID != cookie {
			t.Errorf("socket %d: %v, %v", cookie, who, ok)
		}
		if _, again := m.Dialled(uint64(cookie)); again {
			t.Errorf("socket %d is admitted twice", cookie)
		}
	}
}
