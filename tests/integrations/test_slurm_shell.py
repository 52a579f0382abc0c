"""`srun --pty bash` gives its shell a task's settings, though what is typed there runs once."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

import snapshot

TASK = {"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_ID": "0"}
COUNT = "import sys, snapshot; print(len(snapshot.load(sys.argv[1]).loader(rank='auto')))"


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
def test_only_real_tasks_read_a_share(path, tmp_path):
    snapshot.save(range(100), path)
    daemon = tmp_path / "slurmstepd"
    daemon.symlink_to(shutil.which("bash"))
    program = shlex.join([sys.executable, "-c", COUNT, str(path)])
    (tmp_path / "job.sh").write_text(f"{program}; true")

    def rows_under(task, typed=""):
        env = os.environ | TASK | {"SLURM_PTY_PORT": "40000"}
        command = [daemon, "-c", f"{task}; true"]  # without `true`, a shell would become its last command
        return int(subprocess.run(command, input=typed, env=env, text=True, stdout=subprocess.PIPE).stdout)

    assert rows_under("bash", typed=f"{program}; true") == 100
    # An srun that is typed in such a shell hands the terminal's settings on.
    assert rows_under(program) == rows_under(f"bash {tmp_path}/job.sh") == 25
