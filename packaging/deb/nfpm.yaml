name: agentsuite-provider
version: ${VERSION}
arch: ${ARCH}
section: admin
priority: optional
maintainer: The agentsuite-provider authors
license: MIT
description: |
  run a command under kernel-enforced file and network policies
  Denies writes to listed paths and connections to unlisted endpoints, with
  Landlock, mounts, seccomp and cgroup eBPF, or refuses to start the command.
  Includes agentsuite-broker, which performs approved privileged actions for
  confined agents. Needs Linux 6.1 or later.
contents:
  - {src: "${STAGE}/deb/usr", dst: /usr, type: tree, expand: true}
  - {src: LICENSE, dst: /usr/share/doc/agentsuite-provider/copyright, file_info: {mode: 0644}}
  - {dst: /etc/agentsuite/agents, type: dir}
  - {dst: /etc/agentsuite-broker, type: dir}
scripts:
  postinstall: packaging/deb/postinst
  preremove: packaging/deb/prerm
  postremove: packaging/deb/postrm
