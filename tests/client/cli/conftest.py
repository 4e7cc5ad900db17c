import pytest
from cli_program import Program


@pytest.fixture
def cli(server, tmp_path):
    return Program(server.address, tmp_path)
