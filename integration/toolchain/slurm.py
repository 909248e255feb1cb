"""A Slurm of one node on the loopback interface, from Debian's packages. It needs neither root nor systemd."""

import contextlib
import getpass
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from .tools import attempt, run

# Slurm is told of more cores than there may be, so that the tests behave alike everywhere.
CORES = 2


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def jobs(*filters: str) -> list[str]:
    return run("squeue", "--noheader", "--format=%i", *filters).split()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _configuration(folder: Path) -> str:
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": "localhost",
        "SlurmctldPort": _free_port(),
        "SlurmdPort": _free_port(),
        "SlurmUser": getpass.getuser(),
        "SlurmdUser": getpass.getuser(),
        "AuthInfo": f"socket={folder}/munge.sock",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder,
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SlurmdParameters": "config_overrides",
        "NodeName": f"localhost CPUs={CORES}",
        "PartitionName": "all Nodes=ALL Default=YES",
    }
    return "".join(f"{name}={value}\n" for name, value in settings.items())


@contextlib.contextmanager
def running() -> Iterator[None]:
    """Meanwhile, `srun` and `squeue` reach it."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(_configuration(folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        stack.callback(os.environ.pop, "SLURM_CONF")

        def start(program: str, *arguments: str | Path) -> None:
            daemon = subprocess.Popen([f"/usr/sbin/{program}", *arguments], stderr=subprocess.DEVNULL)
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)

        run("/usr/sbin/mungekey", "-c", "-k", folder / "key")
        files = [f"--{it}-file={folder}/{it}" for it in ("key", "pid", "seed")]
        start("munged", "-F", "-S", folder / "munge.sock", *files)
        wait_until((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: attempt("sinfo", "--noheader", "--format=%t").stdout.strip() == "idle")
        try:
            yield
        finally:
            run("scancel", "--user", getpass.getuser())
            wait_until(lambda: not jobs())
