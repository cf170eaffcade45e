import errno
import sqlite3
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

from riskcurve import InputError
from riskcurve.store.sqlite import file_uri, open_sqlite, sole_writer


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (r"\\server\share\my run.db", "file:////server/share/my%20run.db"),
        (r"C:\runs\run.db", "file:///C:/runs/run.db"),
    ],
)
def test_a_windows_path_has_no_authority(path, uri):
    assert file_uri(PureWindowsPath(path)) == uri


def test_sqlite_opens_a_path_with_two_slashes_or_odd_characters(tmp_path):
    path = tmp_path / "50% of é?#.db"
    with closing(open_sqlite(path, "rwc")) as database:
        database.execute("CREATE TABLE mine (x)")
    with closing(open_sqlite(type(path)(f"/{path}"), "ro")) as database:
        assert database.execute("SELECT count(*) FROM mine").fetchone() == (0,)
        with pytest.raises(sqlite3.OperationalError):
            database.execute("INSERT INTO mine VALUES (1)")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_disk_without_locks_is_not_taken_for_another_run(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "no")

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.raises(InputError, match="no file locks"), sole_writer(tmp_path / "run.db", "run"):
        pass
