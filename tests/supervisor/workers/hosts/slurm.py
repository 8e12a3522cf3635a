"""What the private Slurm clusters have in common."""

import shutil

import pytest

CONFIGURATION = """\
ClusterName=test
SlurmctldHost=alpha
AuthInfo=socket=/tmp/munge.socket
StateSaveLocation=/tmp/state
SlurmdSpoolDir=/tmp/spool
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
MailProg=/bin/true
"""


def require_programs():
    if not all(map(shutil.which, ("slurmctld", "slurmd", "srun", "munged"))):
        pytest.skip("needs slurmctld, slurmd, slurm-client and munge")


def prepare(host, key):
    """Makes its folders, and starts munge with this key file."""
    host.run("mkdir", "/tmp/state", "/tmp/spool")
    files = [f"--{kind}-file=/tmp/munge.{kind}" for kind in ("pid", "seed", "log")]
    host.run("munged", "--force", "--socket=/tmp/munge.socket", f"--key-file={key}", *files)
