package escape

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestText(t *testing.T) {
	for input, want := range map[string]string{
		`/café "a" \ 😀`:      `/café "a" \ 😀`,
		"a\x1b[2J\r\n\x7f":   `a\x1b[2J\r\n\x7f`,
		"\u009b\x9b\xff":     `\u009b\x9b\xff`,
		"\u202e\u2028\ufffd": `\u202e\u2028` + "\ufffd",
	} {
		if got := Text(input); got != want {
			t.Errorf("Text(%q) = %q, want %q", input, got, want)
		}
	}
}

func TestJSONIsInertAndKeepsItsMeaning(t *testing.T) {
	const input = "é<\x1b\n\x7f\u009b\u202e"
	data, err := JSON(input)
	if err != nil {
		t.Fatal(err)
	}
	if line, ok := strings.CutSuffix(string(data), "\n"); !ok || Text(line) != line {
		t.Errorf("%q is not one inert line", data)
	}
	var back string
	if err := json.Unmarshal(data, &back); err != nil || back != input {
		t.Errorf("decoded %q, %v", back, err)
	}
}
