"""The server finds NVIDIA's driver with no ICD file. A library of that name stands in for it."""

import pytest

import clserve
from stand_in_driver import make_stand_in


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The variables that name an empty folder each. The machine's choice of drivers is dropped."""
    for name in "OCL_ICD_VENDORS", "OCL_ICD_FILENAMES":
        monkeypatch.delenv(name, raising=False)
    names = ["LD_LIBRARY_PATH", "OPENCL_VENDOR_PATH", "TMPDIR"]
    for name in names:
        (tmp_path / name).mkdir()
    return {name: tmp_path / name for name in names}


def device_ids(server):
    with clserve.Client(server.address) as client:
        return [device.id for device in client.devices()]


def test_it_is_found_where_no_file_names_it(start_server, folders):
    make_stand_in(folders["LD_LIBRARY_PATH"])
    server = start_server(env=folders)
    assert device_ids(server) == ["pocl:cpu:0"]
    assert not list(folders["TMPDIR"].glob("clserve-icd-*"))


def test_listed_drivers_still_serve_if_it_has_no_device(start_server, folders):
    make_stand_in(folders["LD_LIBRARY_PATH"], has_device=False)
    (folders["OPENCL_VENDOR_PATH"] / "pocl.icd").write_text("libpocl.so.2\n")
    server = start_server(env=folders)
    assert device_ids(server) == ["pocl:cpu:0"]
    assert "gpu_unused" in server.log()


def test_a_choice_of_drivers_is_kept(start_server, folders):
    make_stand_in(folders["LD_LIBRARY_PATH"])
    with pytest.raises(RuntimeError, match=r"(?s)no usable OpenCL device.*OCL_ICD_VENDORS"):
        start_server(env=folders | {"OCL_ICD_VENDORS": folders["OPENCL_VENDOR_PATH"]})
