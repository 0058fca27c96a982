"""Ranks worked out the slow way, to compare the ledger's with."""


def plain_ranks(contenders, profile):
    """The rule word for word: a run joins the current rank only if it ties with every member."""

    def tie(one, other):
        overlap = None not in (one[2], other[2]) and one[2] <= other[3] and other[2] <= one[3]
        return one[0] == other[0] or (profile == "strict_exact" and overlap)

    groups = []
    for contender in contenders:
        if not groups or not all(tie(contender, member) for member in groups[-1]):
            groups.append([])
        groups[-1].append(contender)
    return [(rank, member) for rank, group in enumerate(groups, 1) for member in group]
