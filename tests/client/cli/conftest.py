import pytest
from cli_program import Program


@pytest.fixture
def cli(server, tmp_path):
    return Program(server.address, tmp_path)


@pytest.fixture
def name(cli, request):
    """A name for an index that no other test uses."""
    name = "cli-" + request.node.originalname
    yield name
    for index in cli.json("index", "list", "--prefix", name)["indexes"]:
        cli.run("index", "delete", index["name"])
