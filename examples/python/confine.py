"""Wrap a command in the provider, with the payload and the report on pipes.

python3 confine.py PAYLOAD COMMAND [ARG...]
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path


class Refused(Exception):
    """The command never started."""


def confine(payload: bytes, argv: "list[str]") -> int:
    """Return the command's return code, which is negative for a signal."""
    payload_in, payload_out = os.pipe()
    report_in, report_out = os.pipe()
    with open(payload_out, "wb") as sender, open(report_in, "rb") as receiver:
        try:
            process = subprocess.Popen(
                ["agentsuite-provider", "run"]
                + ["--payload", f"/dev/fd/{payload_in}", "--report", f"/dev/fd/{report_out}"]
                + ["--", *argv],
                pass_fds=(payload_in, report_out),
            )
        finally:
            os.close(payload_in)
            os.close(report_out)
        # If the provider refuses before it has read everything, its report says why.
        with contextlib.suppress(BrokenPipeError), sender:
            sender.write(payload)
        text = receiver.read()

    with process:
        if not text:
            raise Refused("no report")
        report = json.loads(text)
        if report["status"] != "enforced":
            raise Refused("refused ({code}): {cause!r}".format(**report["refusal"]))
        digest = report["policies"][0]["digest"]
        print(f"enforced {digest} on process {report['pid']}", file=sys.stderr)
    return process.returncode


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        code = confine(Path(sys.argv[1]).read_bytes(), sys.argv[2:])
    except Refused as refusal:
        sys.exit(str(refusal))
    sys.exit(code if code >= 0 else 128 - code)
