import pytest

from kpcamon_agent.errors import EXIT_BAD_INPUT, exit_status


def raising(error):
    def command():
        raise error

    return command


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        ImportError("libopenblas.so: failed to map segment from shared object"),
        RuntimeError("can't start new thread"),
        OSError(12, "Cannot allocate memory"),
    ],
)
def test_running_out_of_memory_is_said_in_one_line(capsys, error):
    assert exit_status("kpcamon", raising(error)) == EXIT_BAD_INPUT
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("kpcamon: out of memory")


@pytest.mark.parametrize("error", [RuntimeError("a bug"), SystemExit(3)])
def test_other_faults_are_not_hidden(error):
    with pytest.raises(type(error)):
        exit_status("kpcamon", raising(error))
