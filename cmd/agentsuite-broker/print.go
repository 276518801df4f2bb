package main

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"agentsuite-provider/internal/broker/api"
)

// printable keeps an agent's text from driving a terminal. It writes JSON's
// escapes, so JSON stays JSON.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if r == '\n' || unicode.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

func printLine(text string) error {
	_, err := fmt.Println(printable(text))
	return err
}

func silent[Result any](Result) error { return nil }

func printJSON[Result any](result Result) error {
	text, err := json.Marshal(result, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return printLine(string(text))
}

func printContent(c api.Content) error {
	if c.Dropped > 0 {
		fmt.Fprintf(os.Stderr, "agentsuite-broker: the first %d bytes were dropped\n", c.Dropped)
	}
	_, err := os.Stdout.Write(c.Content)
	return err
}

func printPolicy(p api.Policy) error { return printLine(strings.Join(p.Grants, "\n")) }

func printGrants(grants []api.Grant) error {
	rows := [][]string{{"ID", "AGENT", "STATE", "UNTIL", "GIVES", "REASON"}}
	for _, g := range grants {
		agent, state, until := strconv.FormatUint(uint64(g.UID), 10), "pending", "no end"
		if account, err := user.LookupId(agent); err == nil {
			agent = account.Username
		}
		if g.Approved {
			state = "approved"
		}
		if !g.Expires.IsZero() {
			until = g.Expires.Local().Format(time.DateTime)
		}
		// Quotes show where the agent's own words begin and end.
		rows = append(rows, []string{g.ID, agent, state, until, strconv.Quote(g.Target()), strconv.Quote(g.Reason)})
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		if _, err := fmt.Fprintln(table, strings.Join(row, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

func printRecords(records []api.Record) error {
	for _, r := range records {
		_, err := fmt.Printf("%d %s uid=%d %s %s target=%q id=%q detail=%q\n",
			r.Sequence, r.Time.Local().Format(time.RFC3339), r.UID, r.Operation, r.Outcome, r.Target, r.Invocation, r.Detail)
		if err != nil {
			return err
		}
	}
	return nil
}
