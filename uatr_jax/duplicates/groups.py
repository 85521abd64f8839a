"""The groups that a split keeps whole: those that were given, joined by what the search found."""

from collections.abc import Sequence

from scipy.cluster.hierarchy import DisjointSet


def join_groups(
    names: Sequence[Sequence[str]], digests: Sequence[str], originals: Sequence[int] = ()
) -> list[str]:
    """Names each file's group, joining those that share a possible vessel or their contents.

    Args:
        names: for each file, every vessel that it may be, or else a name of its own.
        digests: equal for identical files.
        originals: for each file, the index of one that it is a near-copy or a piece of.
    """
    links = DisjointSet()
    for own, digest in zip(names, digests, strict=True):
        links.add(("contents", digest))
        for name in own:
            links.add(("name", name))
            links.merge(("contents", digest), ("name", name))
    for copy, original in enumerate(originals):
        if copy != original:
            links.merge(("contents", digests[copy]), ("contents", digests[original]))
    joined = {}
    for subset in links.subsets():
        members = sorted(name for kind, name in subset if kind == "name")
        title = " + ".join(members[:3] + [f"{len(members) - 3} more"] * (len(members) > 3))
        joined.update(dict.fromkeys(members, title))
    return [joined[own[0]] for own in names]
