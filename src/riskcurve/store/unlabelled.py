"""The warning for a store that is used without the labels that its run was decided with."""

from collections.abc import Sequence
from pathlib import Path

from riskcurve.core.values import Notice
from riskcurve.store.past_specs import past_specs
from riskcurve.store.rows import reading
from riskcurve.store.schema import is_store


def absent_labels(paths: Sequence[Path]) -> tuple[Notice, ...]:
    """A warning for each of these files that is a store whose last rule had labels."""
    return tuple(
        Notice("labels_not_given", f"{path} was last run with labels, which are left out here.")
        for path in paths
        if path.is_file() and is_store(path) and _had_labels(path)
    )


def _had_labels(store: Path) -> bool:
    with reading(store) as connection:
        return any((spec.get("gate") or {}).get("labels") for spec in past_specs(connection)[-1:])
