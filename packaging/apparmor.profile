# Lets agentsuite-provider create a user namespace where the kernel reserves that
# for programs with a profile (kernel.apparmor_restrict_unprivileged_userns, as
# on Ubuntu 24.04). The confined command cannot: its seccomp filter denies it.

abi <abi/4.0>,
include <tunables/global>

profile agentsuite-provider /usr/{,local/}bin/agentsuite-provider flags=(unconfined) {
  userns,

  include if exists <local/agentsuite-provider>
}
