package sandbox

import (
	"errors"
	"os"

	"agentsuite-provider/internal/plan"
)

var errUnbuilt = errors.New("enforcement is not built")

// Run runs the command to its end. An error is a refusal or a failure of ours.
func Run(Request) (Outcome, error) { return Outcome{}, errUnbuilt }

// Check does all of Run's set-up, starts no command, and undoes it.
func Check(Request) (Coverage, error) { return Coverage{}, errUnbuilt }

// ExplainPath returns the verdict that a run would enforce for an absolute
// path, with symlinks and other mounts taken into account.
func ExplainPath(plan.Plan, string) (plan.FileVerdict, error) { return plan.FileVerdict{}, errUnbuilt }

// Exit ends this process with the outcome's wait status, death by signal included.
func (o Outcome) Exit() { os.Exit(o.Status.ExitStatus()) }
