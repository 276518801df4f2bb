#!/bin/sh
# Writes the man page and the shell completions under bin/share, from the programs in bin.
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
