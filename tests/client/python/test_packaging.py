"""The package installs every way, matches proto/, and lives beside stubs from protoc."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

import programs
from launcher import BIN, ROOT

PACKAGE = ROOT / "client/python"
HERE = Path(__file__).parent
PROTOS = sorted(path.relative_to(ROOT / "proto") for path in ROOT.glob("proto/clserve/v1/*.proto"))
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]
ROUND_TRIP = """
import sys, clserve, numpy
assert numpy.asarray(clserve.Client(sys.argv[1]).upload([4, 5])).tolist() == [4, 5]
"""


def run(*command, path=(), cwd=None):
    env = {"PYTHONPATH": os.pathsep.join(map(str, path)), "CLSERVE_BIN_DIR": str(BIN)}
    programs.run(*command, env=env, cwd=cwd)


def test_descriptors_match_the_protos(tmp_path):
    run("protoc", f"-I{ROOT}/proto", "--include_imports", f"-o{tmp_path}/fresh", *PROTOS)

    def files(path):
        return {file.name: file for file in FileDescriptorSet.FromString(path.read_bytes()).file}

    assert files(PACKAGE / "clserve/descriptors.binpb") == files(tmp_path / "fresh"), (
        "./dev build makes descriptors.binpb again"
    )


@pytest.mark.parametrize("source", ["folder", "wheel", "git"])
def test_pip_installs(server, tmp_path, source):
    checkout = tmp_path / "checkout"
    ignore = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    requirement = shutil.copytree(PACKAGE, checkout / "client/python", ignore=ignore)
    if source == "wheel":
        run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, requirement)
        [requirement] = tmp_path.glob("clserve-*-py3-none-any.whl")
    if source == "git":
        git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@invalid"]
        for command in ["init"], ["add", "."], ["commit", "-m", "test"]:
            run(*git, *command)
        requirement = f"git+{checkout.as_uri()}#subdirectory=client/python"
    run(*PIP, "install", *OFFLINE, "--target", tmp_path / "site", requirement)
    assert (tmp_path / "site/clserve/py.typed").exists()
    run(sys.executable, "-c", ROUND_TRIP, server.address, path=[tmp_path / "site"], cwd=tmp_path)


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stubs")
    plugin = f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}"
    outputs = [f"--python_out={folder}", f"--grpc_out={folder}"]
    run("protoc", f"-I{ROOT}/proto", plugin, *outputs, *PROTOS)
    return folder


def test_stock_stubs_are_enough(server, stubs):
    run(sys.executable, HERE / "stock_stubs_program.py", server.address, path=[stubs])


def test_own_stubs_and_the_package_work_together(server, stubs):
    program = (HERE / "stock_stubs_program.py").read_text() + ROUND_TRIP
    for path in [stubs, PACKAGE], [PACKAGE, stubs]:
        run(sys.executable, "-c", program, server.address, path=path, cwd=HERE)


@pytest.mark.long
def test_the_oldest_supported_dependencies(tmp_path):
    oldest = ["grpcio==1.49.1", "numpy==1.24.0", "protobuf==3.20.3"]
    run(*PIP, "install", "--only-binary=:all:", "--target", tmp_path, *oldest)
    names = "operations", "transports", "connection", "async"
    tests = ["-m", "not long", "-k", "not type_checker", *(HERE / f"test_{n}.py" for n in names)]
    run(sys.executable, "-m", "pytest", "-q", *tests, path=[tmp_path])
