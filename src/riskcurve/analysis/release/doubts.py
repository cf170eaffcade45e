"""The warnings that a pass names in its headline. They change its wording, never its verdict."""

from collections.abc import Iterable, Iterator

from riskcurve.analysis.release.result import Caveat
from riskcurve.core.values import Notice
from riskcurve.core.warnings import DOUBTS


def doubt_caveats(warnings: Iterable[Notice]) -> Iterator[Caveat]:
    for code in sorted(DOUBTS.intersection(notice.code for notice in warnings)):
        yield Caveat(code, None, f"The warning {code} could mean that the risk is higher.")
