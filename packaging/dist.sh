#!/bin/sh
# usage: dist.sh DIRECTORY VERSION ARCH...
# Writes a .deb and a tarball for each architecture, and their checksums.
set -eu
nfpm=github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
out=$1 VERSION=$2
shift 2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$out"

for ARCH; do
	STAGE=$scratch/$ARCH
	export VERSION ARCH STAGE
	GOARCH=$ARCH go build -ldflags "$LDFLAGS" -o "$STAGE/binaries/" ./cmd/*

	sh packaging/install.sh "$STAGE/binaries" "$STAGE/tar" /usr/local
	# Files only: unpacking a directory would reset the mode of the one in /usr/local.
	(cd "$STAGE/tar/usr/local" && find bin lib share -type f | sort |
		tar -cz --owner=0 --group=0 --numeric-owner -T - \
			--transform "s|^|agentsuite-provider-$VERSION/|") >"$out/agentsuite-provider-$VERSION-linux-$ARCH.tar.gz"

	sh packaging/install.sh "$STAGE/binaries" "$STAGE/deb" /usr
	# Debian's zsh looks for a package's completions here.
	mv "$STAGE/deb/usr/share/zsh/site-functions" "$STAGE/deb/usr/share/zsh/vendor-completions"
	go run $nfpm package --config packaging/deb/nfpm.yaml --packager deb --target "$out"
done
cd "$out" && sha256sum agentsuite-provider* >SHA256SUMS
