import pytest

from casemix import InputError
from casemix.data.folders import new_results


def write(folder, text, overwrite=False, then=lambda: None):
    with new_results(folder, {}, overwrite=overwrite) as draft:
        (draft / "scores.csv").write_text(text)
        then()


def interrupt():
    raise KeyboardInterrupt


def test_whole_or_not_at_all(tmp_path):
    folder = tmp_path / "results"
    with pytest.raises(KeyboardInterrupt):
        write(folder, "half", then=interrupt)
    assert not list(tmp_path.iterdir())

    write(folder, "first")
    with pytest.raises(KeyboardInterrupt):
        write(folder, "half", overwrite=True, then=interrupt)
    assert (folder / "scores.csv").read_text() == "first"
    write(folder, "second", overwrite=True)
    assert (folder / "scores.csv").read_text() == "second"
    assert list(tmp_path.iterdir()) == [folder]


def test_never_replaces_other_work(tmp_path):
    folder = tmp_path / "results"
    with pytest.raises(InputError, match="already holds results"):
        write(folder, "slower", then=lambda: write(folder, "faster"))
    (folder / "notes.txt").touch()
    with pytest.raises(InputError, match=r"notes\.txt"):
        write(folder, "second", overwrite=True)
    assert (folder / "scores.csv").read_text() == "faster"
