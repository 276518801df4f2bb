#!/bin/sh
# Runs the job, and sends its output and status to the host, which then ends the guest.
export PATH=/vmtest/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export HOME=/root USER=root LOGNAME=root AGENTSUITE_BIN_DIR=/vmtest/bin
cd /vmtest/repo || exit

until [ -c /dev/vport*p1 ]; do sleep 0.1; done
# A pipe, as under `go test`, and not the port's own device.
{
	bash /vmtest/job </dev/null
	echo "@@vmtest exit $?"
} 2>&1 | cat >"$(echo /dev/vport*p1)"
sleep infinity
