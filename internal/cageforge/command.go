package cageforge

import (
	"strings"
	"time"
)

const timeoutLimit = "limit"

type command struct {
	// table and timeoutTable are the last tables of their kind, if there was any.
	table, timeoutTable       *node
	program, args, dir        *node
	timeoutMode, milliseconds *node
	streams                   [3]*node
	environment               environment
}

func (c *command) apply(t *node) {
	t.keys("program", "args", "working_directory", "environment", "stdio", "timeout")
	override(&c.table, t)
	override(&c.program, t.get("program").isText())
	override(&c.dir, t.get("working_directory").isText())
	override(&c.args, t.get("args"))
	for _, arg := range t.get("args").list() {
		arg.isText()
	}
	c.environment.apply(t.get("environment"))

	streams := [...]string{"stdin", "stdout", "stderr"}
	t.get("stdio").keys(streams[:]...)
	for fd, name := range streams {
		override(&c.streams[fd], t.get("stdio").get(name).oneOf("inherit", "null", "pipe"))
	}

	timeout := t.get("timeout")
	timeout.keys("mode", "milliseconds")
	mode := timeout.get("mode").oneOf("backend-default", timeoutLimit, modeDisabled)
	if mode != nil && mode.text() != timeoutLimit {
		c.milliseconds = nil
	}
	override(&c.timeoutTable, timeout)
	override(&c.timeoutMode, mode)
	override(&c.milliseconds, timeout.get("milliseconds").unsigned())
}

func (c *command) validate() {
	if c.table != nil && c.program == nil {
		c.table.fail("program is required in a profile with a command table")
	}
	for _, at := range [...]*node{c.program, c.dir} {
		if checkNoNUL(at); at != nil && at.text() == "" {
			at.fail("must not be empty")
		}
	}
	for _, arg := range c.args.list() {
		checkNoNUL(arg)
	}
	c.environment.validate()
	switch limited := c.timeoutMode.text() == timeoutLimit; {
	case c.timeoutTable != nil && c.timeoutMode == nil:
		c.timeoutTable.fail("mode is required")
	case limited && c.milliseconds == nil:
		c.timeoutMode.fail(`mode "limit" needs milliseconds`)
	case !limited && c.milliseconds != nil:
		c.milliseconds.fail(`needs mode "limit"`)
	}
}

func checkNoNUL(at *node) {
	if strings.Contains(at.text(), "\x00") {
		at.fail("contains NUL")
	}
}

func (c *command) argv() []string {
	if c.program == nil {
		return nil
	}
	argv := []string{c.program.text()}
	for _, arg := range c.args.list() {
		argv = append(argv, arg.text())
	}
	return argv
}

// timeout returns zero for no limit, so a limit of 0 ms becomes the shortest one.
func (c *command) timeout() time.Duration {
	if c.milliseconds == nil {
		return 0
	}
	return max(milliseconds(c.milliseconds.number()), time.Nanosecond)
}
