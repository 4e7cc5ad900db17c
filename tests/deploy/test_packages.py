"""The image, the .deb and the wheel, each run in a clean Debian root and a network of its own."""

import json
import os
import re
import shlex
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_array_equal

from launcher import BIN, ROOT
from programs import attempt, background, eventually, run
from stand_in_driver import make_stand_in

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap and chroot need root"),
]

# Kept between runs, so that unchanged layers are not built again.
STORE = BIN.parent / "containers"
BUILDAH = ["buildah", "--storage-driver=vfs", f"--root={STORE}/root", f"--runroot={STORE}/run"]
BASE = "localhost/debian-base"
# The container's own address, in a network that has nothing else.
CONTAINER_IP = "192.0.2.1"


@pytest.fixture(scope="module")
def base_image(tmp_path_factory):
    if attempt(*BUILDAH, "inspect", "--type=image", BASE).returncode != 0:
        root = tmp_path_factory.mktemp("debian") / "root"
        run("debootstrap", "--variant=minbase", "bookworm", root)
        container = run(*BUILDAH, "from", "scratch").strip()
        run(*BUILDAH, "add", container, root, "/")
        run(*BUILDAH, "commit", "--rm", container, BASE)
    return BASE


@pytest.fixture
def in_network():
    """The prefix that runs a command in a new network namespace."""
    with background("unshare", "--net", "sleep", "infinity") as holder:
        namespace = Path(f"/proc/{holder.pid}/ns/net")
        eventually(lambda: namespace.readlink() != Path("/proc/self/ns/net").readlink())
        prefix = ["nsenter", f"--net={namespace}"]
        run(*prefix, "ip", "link", "set", "lo", "up")
        run(*prefix, "ip", "address", "add", CONTAINER_IP, "dev", "lo")
        yield prefix


@pytest.fixture
def work(tmp_path):
    """A folder that any user may write, which containers have as /mnt."""
    tmp_path.chmod(0o777)
    return tmp_path


@pytest.fixture
def container_of(work):
    """Makes a container of an image. The result gives the prefix that runs a command in it."""
    with ExitStack() as stack:

        def make(image):
            name = run(*BUILDAH, "from", "--pull-never", image).strip()
            stack.callback(run, *BUILDAH, "rm", name)
            shared = ["--isolation=chroot", f"--volume={work}:/mnt", "--workingdir=/mnt"]
            return lambda *flags: [*BUILDAH, "run", *shared, *flags, name, "--"]

        yield make


def check_four_operations(clserve, work):
    """`clserve` is the command that runs the client in `work`."""
    values = np.arange(12, dtype=np.float32).reshape(4, 3)
    np.save(work / "x.npy", values)
    (work / "x.npy").chmod(0o644)

    def call(arguments):
        return run(*clserve, *arguments.split(), cwd=work)

    assert json.loads(call("histogram x.npy --bins 3 --json"))["counts"] == [4, 4, 4]
    call("multiply x.npy x.npy -o product.npy")
    assert_array_equal(np.load(work / "product.npy"), values * values)
    call("slice x.npy 1:,::-1 -o part.npy")
    assert_array_equal(np.load(work / "part.npy"), values[1:, ::-1])
    fits.writeto(work / "x.fits", values, overwrite=True)
    with h5py.File(work / "x.h5", "w") as file:
        file["x"] = values
    assert json.loads(call("add x.fits x.h5 --json"))["sum"] == (2 * values).tolist()
    call("index create rows x.npy")
    nearest = json.loads(call("knn --index rows --queries x.npy -k 2 --json"))["indices"]
    assert nearest == [[0, 1], [1, 0], [2, 1], [3, 2]]


def wait_until_healthy(server, probe):
    eventually(lambda: server.poll() is not None or attempt(*probe).returncode == 0, 900)
    assert server.poll() is None


def test_the_deb_serves_in_a_clean_root(base_image, container_of, in_network, work):
    run("cpack", "--config", BIN.parent / "CPackConfig.cmake", "-B", work)
    (package,) = work.glob("clserve_*.deb")
    inside = container_of(base_image)
    apt = [*inside("--env=DEBIAN_FRONTEND=noninteractive"), "apt-get", "-y"]
    run(*apt, "update")
    run(*apt, "install", "--no-install-recommends", f"./{package.name}", "systemd")

    assert run(*inside(), "systemctl", "is-enabled", "clserved").strip() == "enabled"
    verified = attempt(*inside(), "systemd-analyze", "verify", "clserved.service")
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")

    # systemd does not run here, so the unit's command is started as it would start it.
    unit = run(*inside(), "cat", "/lib/systemd/system/clserved.service")

    def setting(name):
        return re.findall(rf"^{name}=(.*)$", unit, re.MULTILINE)

    run(*inside(), setting("ExecStartPre")[0].lstrip("-+"))
    (user,) = setting("User")
    parents = {"State": "/var/lib", "Cache": "/var/cache", "Runtime": "/run"}
    for kind, parent in parents.items():
        run(*inside(), "install", "-d", "-o", user, f"{parent}/{setting(kind + 'Directory')[0]}")
    service = inside(f"--user={user}", *(f"--env={entry}" for entry in setting("Environment")))
    clserve = [*in_network, *inside("--user=nobody"), "clserve"]
    with background(*in_network, *service, *shlex.split(setting("ExecStart")[0])) as server:
        wait_until_healthy(server, [*clserve, "health"])
        check_four_operations(clserve, work)

    run(*apt, "purge", "clserve")
    assert run(*inside(), "ls", "/var/lib/clserve").split() == ["rows.npy"]
    assert run(*inside(), "find", "/etc", "-name", "clserve*") == ""


def test_the_wheel_needs_only_python_and_a_driver(base_image, container_of, in_network, work):
    run(ROOT / "deploy/wheel/make-wheel", BIN.parent, work / "wheels")
    (wheel,) = work.glob("wheels/*.whl")
    run(sys.executable, "-m", "pip", "download", "--dest", wheel.parent, wheel)
    inside = container_of(base_image)
    apt = [*inside("--env=DEBIAN_FRONTEND=noninteractive"), "apt-get", "-y"]
    run(*apt, "update")
    run(*apt, "install", "--no-install-recommends", "python3-venv", "pocl-opencl-icd")
    # NVIDIA's driver comes without a loader.
    run(*inside(), "dpkg", "--remove", "--force-depends", "ocl-icd-libopencl1")
    run(*inside(), "python3", "-m", "venv", "/venv")
    run(*inside(), "/venv/bin/pip", "install", "--no-index", "--find-links=wheels", "clserve")

    user = [*in_network, *inside("--user=nobody", "--env=HOME=/tmp")]
    search = "import clserve; print(clserve.local().knn([[0.0], [3.0]], [[2.0]], 1).indices)"
    assert run(*user, "/venv/bin/python", "-c", search) == "[[1]]\n"

    activated = [*user, "env", "PATH=/venv/bin:/usr/bin"]
    with background(*activated, "clserved", "--data-dir=/tmp/indexes") as server:
        wait_until_healthy(server, [*activated, "clserve", "health"])
        check_four_operations([*activated, "clserve"], work)
        load = run(*activated, "clserve-load", "--shape=64,64", "--duration=1s", "--json")
        assert json.loads(load)["passed"]

    run(*inside(), "rm", "--recursive", "/etc/OpenCL")
    assert "no usable OpenCL device" in attempt(*user, "/venv/bin/python", "-c", search).stderr
    make_stand_in(work)
    run(*inside(), "cp", "libnvidia-opencl.so.1", "/usr/lib")
    assert run(*user, "/venv/bin/python", "-c", search) == "[[1]]\n"


def test_the_image_builds_starts_and_answers(base_image, container_of, in_network, work):
    build = "bud --isolation=chroot --pull-never --layers --format=docker -f deploy/Dockerfile"
    run(*BUILDAH, *build.split(), f"--build-arg=BASE={base_image}", "-t", "clserve", ".", cwd=ROOT)
    config = json.loads(run(*BUILDAH, "inspect", "--type=image", "clserve"))["Docker"]["config"]
    assert "insecure" not in json.dumps(config).lower()
    assert list(config["Volumes"]) == ["/var/lib/clserve"]

    inside = [*in_network, *container_of("clserve")()]
    assert run(*inside, "id", "-u").strip() == "10001"
    assert run(*inside, "stat", "--format=%a", "/var/lib/clserve").strip() == "750"
    assert run(*inside, "cat", "/etc/OpenCL/vendors/nvidia.icd") == "libnvidia-opencl.so.1\n"
    unprotected = attempt(*inside, *config["Entrypoint"], timeout=120)
    assert unprotected.returncode != 0
    assert "--insecure" in unprotected.stderr

    probe = [*inside, *config["Healthcheck"]["Test"][1:]]
    assert attempt(*probe).returncode != 0
    # buildah answers SIGTERM by killing its child, so the signal must go to the server itself.
    noting_pid = ["sh", "-c", 'echo $$ >pid && exec "$0" "$@"']
    with background(*inside, *noting_pid, *config["Entrypoint"], "--insecure") as server:
        wait_until_healthy(server, probe)
        check_four_operations([*in_network, "clserve", f"--server={CONTAINER_IP}:50051"], work)
        load = run(*inside, "clserve-load", "--shape=64,64", "--duration=1s", "--json")
        assert json.loads(load)["passed"]
        os.kill(int((work / "pid").read_text()), signal.SIGTERM)
        assert server.wait(60) == 0
    assert run(*inside, "ls", "/var/lib/clserve").split() == ["rows.npy"]
