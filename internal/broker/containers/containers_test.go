package containers

import "testing"

func TestCheckName(t *testing.T) {
	for name, valid := range map[string]bool{"web": true, "App_1.a-b": true, "": false, "/web": false, "web/../db": false, "web?x=1": false, "..": false, "-x": false, "a b": false} {
		if err := CheckName(name); (err == nil) != valid {
			t.Errorf("%q: %v", name, err)
		}
	}
}
