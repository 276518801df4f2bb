// Command demo shows both capabilities at work, on a scratch project and two
// loopback servers. It judges each step from outside the sandbox, and fails if
// one goes otherwise than the policies say.
//
//	go run ./demo bin/agentsuite-provider
package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
)

func main() {
	var err error
	switch {
	case len(os.Args) == 3 && os.Args[1] == "fetch":
		err = fetch(os.Args[2])
	case len(os.Args) == 2:
		err = demonstrate(os.Args[1])
	default:
		err = errors.New("usage: demo PROVIDER")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// fetch stands in for curl, which the machine may not have.
func fetch(url string) error {
	response, err := http.Get(url)
	if err != nil {
		return err
	}
	_, err = io.Copy(os.Stdout, response.Body)
	return errors.Join(err, response.Body.Close())
}

func demonstrate(provider string) error {
	listed, unlisted := newServer(), newServer()
	defer listed.Close()
	defer unlisted.Close()
	p, err := newProject(provider)
	if err != nil {
		return err
	}
	defer p.remove()

	fmt.Printf("A scratch project in %s, and servers at %s and %s.\n", p.dir, listed.URL, unlisted.URL)
	fmt.Println("\nOne policy denies writes to hooks/ and .env. The other allows only the first server.")
	if err := p.compile("files", denyWrite(p.path("hooks"), p.path(".env"))); err != nil {
		return err
	}
	if err := p.compile("network", allowEgress(listed.address())); err != nil {
		return err
	}

	for _, step := range []struct {
		title    string
		argv     []string
		allowed  bool
		happened func() bool
	}{
		{"An allowed write", []string{"sh", "-c", "echo edited > notes.txt"}, true, p.changed("notes.txt")},
		{"A denied write", []string{"sh", "-c", "echo edited > hooks/pre-commit"}, false, p.changed("hooks/pre-commit")},
		{"A denied rename", []string{"mv", "notes.txt", ".env"}, false, p.changed(".env")},
		{"An allowed connection", []string{"./demo", "fetch", listed.URL}, true, listed.reached.Load},
		{"A denied connection", []string{"./demo", "fetch", unlisted.URL}, false, unlisted.reached.Load},
	} {
		fmt.Printf("\n%s:\n", step.title)
		succeeded, err := p.confined(step.argv)
		if err != nil {
			return err
		}
		if happened := step.happened(); succeeded != step.allowed || happened != step.allowed {
			return fmt.Errorf("wrong result: the command succeeded: %t; seen from outside, it took effect: %t", succeeded, happened)
		}
		if step.allowed {
			fmt.Println("  => seen from outside: it took effect")
		} else {
			fmt.Println("  => seen from outside: nothing happened")
		}
	}
	return nil
}
