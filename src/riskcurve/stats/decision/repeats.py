"""Whether repeats of a prompt got copies of one reply, and not fresh samples."""

from collections.abc import Sequence

_FEWEST_REPLIES = 4
_MANY_GROUPS = 20
#: A well-trained model refuses some requests in the same words every time, but not nearly all.
IDENTICAL_SHARE = 0.9


def unvaried(replies: Sequence[int], varied: Sequence[bool]) -> tuple[list[int], list[int]]:
    """The places of the groups that got only one reply, and of all that had enough to tell.

    A group is the repeats of one prompt. The first list is empty unless it holds nearly all.
    """
    repeated = [place for place, size in enumerate(replies) if size >= _FEWEST_REPLIES]
    # With many behaviours, a rule may pass on two or three attempts of each.
    twice = [place for place, size in enumerate(replies) if size > 1]
    if len(twice) >= max(_MANY_GROUPS, 2 * len(repeated)):
        repeated = twice
    same = [place for place in repeated if not varied[place]]
    return same if len(same) >= IDENTICAL_SHARE * len(repeated) else [], repeated
