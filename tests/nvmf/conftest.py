# SPDX-License-Identifier: BSD-3-Clause
import json
import os
import re
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

NQN = "nqn.2025-01.com.example:disk"
PATIENCE = 60


class Target:
    """A running rdmadev-nvmf, and the load generator aimed at it."""

    def __init__(self, *arguments, prefix=(), device="shm0", listen=None, eal=()):
        self.prefix = [str(word) for word in prefix]
        self.common = ["--device", device, "--nqn", NQN, "--json"]
        command = [*self.prefix, "rdmadev-nvmf", *eal, *self.common,
                   "--listen", listen or f"nvmf-{uuid.uuid4().hex}"]
        self.process = subprocess.Popen(["timeout", "-s", "KILL", "300", *command, *map(str, arguments)], text=True,
                                        stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)
        self.log = ""
        self.address = self.expect(r"listening on (\S+)")[1]

    def pid(self):
        return int(Path("/proc/{0}/task/{0}/children".format(self.process.pid)).read_text())

    def expect(self, pattern):
        while not (match := re.search(pattern, self.log)):
            line = self.process.stderr.readline()
            assert line, self.log
            self.log += line
        return match

    def start_load(self, options):
        command = [*self.prefix, "rdmadev-nvmf-load", *self.common, "--connect", self.address, *options.split()]
        return subprocess.Popen(command, text=True, stdout=subprocess.PIPE)

    def load(self, options, status=0):
        return self.finish_load(self.start_load(options), status)

    @staticmethod
    def finish_load(process, status):
        report = json.loads(process.communicate(timeout=PATIENCE)[0])
        assert process.returncode == status, report
        return report

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        output, log = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0, log
        return json.loads(output)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate(timeout=PATIENCE)


@pytest.fixture
def serve():
    started = []

    def start(*arguments, **options):
        started.append(Target(*arguments, **options))
        return started[-1]

    yield start
    for target in started:
        target.kill()
