package main

import (
	"github.com/spf13/cobra"

	"agentsuite-provider/internal/broker/api"
)

func operatorCommand() *cobra.Command {
	n := operatorConnection()
	var (
		audit *cobra.Command
		after uint64
	)
	audit = command(n, "audit", "Print the latest 1000 records of the audit trail", api.AuditList, func([]string) (page api.Page, _ error) {
		if audit.Flags().Changed("after") {
			page.After = &after
		}
		return page, nil
	}, printRecords)
	audit.Flags().Uint64Var(&after, "after", 0, "print the 1000 that follow this `SEQUENCE` number")
	printGrant := func(g api.Grant) error { return printGrants([]api.Grant{g}) }
	return parent("operator", "Decide requests, reload the policy and read the audit trail",
		command(n, "grants", "List every grant and pending request", api.GrantList, none, printGrants),
		command(n, "approve ID", "Approve a pending request", api.GrantApprove, byID, printGrant),
		command(n, "deny ID", "Deny a pending request", api.GrantDeny, byID, silent),
		command(n, "revoke ID", "Revoke a grant, and end the jobs that rely on it", api.GrantRevoke, byID, silent),
		command(n, "revoke-all", "Revoke every grant and request", api.GrantRevokeAll, none, silent),
		command(n, "policy", "Print what the active policy grants", api.PolicyShow, none, printPolicy),
		command(n, "reload", "Activate the policy file, if it is valid", api.PolicyReload, none, printPolicy),
		audit,
		command(n, "unknown", "List the invocations whose outcome is unknown", api.JournalUnknown, none, printJSON),
		command(n, "settle USER INVOCATION", "Drop an unknown outcome from the journal, which frees its id", api.JournalSettle, func(args []string) (api.Settle, error) {
			uid, err := uidOf(args[0])
			return api.Settle{UID: uid, Invocation: args[1]}, err
		}, silent),
	)
}
