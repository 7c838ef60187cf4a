"""What can be checked of deploy/ without a cluster."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml

from oarlock.cli import app
from tests.test_docs import ROOT

DEPLOY = ROOT / "deploy"


def read(name):
    return (DEPLOY / name).read_text(encoding="utf-8")


def test_the_aws_file_fits_rays_schema():
    schema = Path(find_spec("ray").origin).with_name("autoscaler") / "ray-schema.json"
    jsonschema.validate(yaml.safe_load(read("aws.yaml")), json.loads(schema.read_bytes()))


def test_every_command_is_one_that_oarlock_takes():
    (container,) = yaml.safe_load(read("kuberay/one-machine.yaml"))["spec"]["template"]["spec"]["containers"]
    lines = [yaml.safe_load(read("kuberay/job.yaml"))["spec"]["entrypoint"]]
    lines += [re.search("oarlock train.*", read(name))[0] for name in ("ssh.sh", "slurm.sbatch")]
    for program, command, *options in [container["command"], *map(shlex.split, lines)]:
        assert typer.main.get_command(app).commands[command].make_context(program, options).params["job"]


def test_the_images_have_the_pinned_ray_and_extras_that_exist():
    (pinned,) = re.findall("^ray==(.*)", (ROOT / "constraints.txt").read_text(encoding="utf-8"), re.MULTILINE)
    assert re.findall('rayVersion: "(.*)"', read("kuberay/job.yaml") + read("kuberay/cluster.yaml")) == [pinned] * 2
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    assert set(",".join(re.findall(r"oarlock\[(.*?)]", read("Dockerfile"))).split(",")) <= extras.keys()
    for sources in re.findall(r"^COPY (.*) \S+$", read("Dockerfile"), re.MULTILINE):
        assert all((ROOT / source).exists() for source in sources.split())


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("script", ["ssh.sh", "with-head.sh", "slurm.sbatch"])
def test_a_script_parses(script):
    assert subprocess.run(["bash", "-n", DEPLOY / script]).returncode == 0
