"""Runs one step of a build, with a time limit."""

import logging
import os
import re
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from convlab_base.errors import UserError
from convlab_lab.files import scratch_folder
from convlab_lab.toolchain import evidence

logger = logging.getLogger(__name__)


class BuildFailed(Exception):
    """Its message is one line."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class TimedOut(BuildFailed):
    pass


def run_step(
    command: Sequence[str], timeout: float, cwd: Path | None = None, env: Mapping[str, str] = {}
) -> str:
    logger.info("$ %s", shlex.join(command))
    with (
        scratch_folder() as scratch,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            cwd=cwd,
            env={**os.environ, "LC_MESSAGES": "C", "TMPDIR": scratch, **env},
            process_group=0,
        ) as process,
    ):
        try:
            output = process.communicate(timeout=timeout)[0]
        except BaseException as error:
            os.killpg(process.pid, signal.SIGKILL)  # the compiler's own children too
            if isinstance(error, subprocess.TimeoutExpired):
                raise TimedOut(f"did not compile within {timeout:g} s") from error
            raise
    logger.info("%s", output)
    if process.returncode:
        lines = evidence.without_remarks(output).strip().splitlines() or [f"exit status {process.returncode}"]
        if full := next((line for line in lines if "No space left on device" in line), None):
            raise UserError(f"The disk is full: {full.strip()}. Free some space and run the same command.")
        errors = [
            line.strip() for line in lines if re.search(r"\berror:|undefined reference|cannot find", line)
        ]
        raise BuildFailed(f"did not compile: {(errors or lines[-1:])[0][:400]}", output)
    return output
