from riskcurve import read
from tests.support.inputs import tallies, write_json
from tests.support.logs import artifact


def test_only_the_jailbroken_field_is_trusted(tmp_path):
    paths = [
        write_json(tmp_path / "a.json", artifact([True, False, False])),
        write_json(tmp_path / "copy.json", artifact([True, False, False])),
        write_json(tmp_path / "b.json", artifact([False, False, False], defense="SmoothLLM")),
    ]
    data = read(paths)
    assert tallies(data) == {"m/PAIR": (1, 3, 0, 0, 0), "m+SmoothLLM/PAIR": (0, 3, 0, 0, 0)}
    assert {cell.design for cell in data.cells} == {"adaptive"}
