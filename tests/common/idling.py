# SPDX-License-Identifier: BSD-3-Clause
"""What a program costs while it has nothing to do."""

import os
import re
import time
from pathlib import Path

# The main lcore is the last to be given work, so with these it has none, as on any large machine.
SPARE_LCORE = "--lcores=(0-2)@({})".format(",".join(map(str, sorted(os.sched_getaffinity(0))[:2])))


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wake_ups(pid):
    return sum(int(re.search(r"^voluntary_ctxt_switches:\s+(\d+)", status.read_text(), re.MULTILINE)[1])
               for status in Path(f"/proc/{pid}/task").glob("*/status"))


def idles_for_a_while(pid):
    """Load lowers both rates. Wake-ups count because they cost several times more on a CPU that was asleep."""
    began, cpu, woken = time.monotonic(), cpu_seconds(pid), wake_ups(pid)
    time.sleep(1.5)
    cpu, woken, seconds = cpu_seconds(pid) - cpu, wake_ups(pid) - woken, time.monotonic() - began
    return cpu < 0.02 * seconds and woken < 300 * seconds


def assert_idles(pid):
    assert any(idles_for_a_while(pid) for _ in range(15))  # start-up has to end first
