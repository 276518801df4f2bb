#!/bin/sh
# Writes the man page, the shell completions and the linked libraries' licences
# under bin/share, for the programs in bin.
set -eu
share=bin/share
mkdir -p $share/man/man1 $share/bash-completion/completions $share/zsh/site-functions $share/fish/vendor_completions.d

go run ./cmd/agentsuite-provider/man >$share/man/man1/agentsuite-provider.1
gzip -9nf $share/man/man1/agentsuite-provider.1
for program in agentsuite-provider agentsuite-broker; do
	bin/$program completion bash >$share/bash-completion/completions/$program
	bin/$program completion zsh >$share/zsh/site-functions/_$program
	bin/$program completion fish >$share/fish/vendor_completions.d/$program.fish
done

mkdir -p $share/doc/agentsuite-provider
{
	echo "go $(go env GOROOT)"
	go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/* | sort -u
} | while read -r module directory; do
	printf '\n== %s\n\n' "$module"
	find "$directory/" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +
done >$share/doc/agentsuite-provider/THIRD-PARTY-LICENSES
