package services

import "testing"

func TestCheckName(t *testing.T) {
	for name, valid := range map[string]bool{
		"app.service": true, `getty@tty\x2d1.service`: true, "a.timer": true,
		"nginx": false, "app.v2": false, ".service": false, "/tmp/app.service": false, "app-*.service": false, "a b.service": false, "": false,
	} {
		if err := CheckName(name); (err == nil) != valid {
			t.Errorf("%q: %v", name, err)
		}
	}
}
