"""Which subgroups the leading pipeline serves worse, in plain words."""

from collections.abc import Iterator, Sequence

import numpy as np

from ehrflow.report.pipelines import beats_chance
from ehrflow.report.reading import Reading
from ehrflow.report.wording import MOST_NAMED, Finding, figure, listed
from ehrflow_core import Interval, Subgroup

_LEAST_GAP_IN_AUC, _MOST_MISJUDGED = 0.025, 1.25
_CLEARLY, _LIKELY = 2.6, 1.65  # Standard errors. The first is above the usual 1.96, since a dozen groups are looked at.


def served_worse(reading: Reading) -> Iterator[Finding]:
    groups = [group for group in reading.leader.run.results.subgroups if not group.too_small]
    overall, faults = reading.leader.means, dict[str, str]()
    for group in groups:
        peers = [other for other in groups if other.attribute == group.attribute and other is not group]
        found = [
            _ranks_worse(group, peers, overall.auc or 0) if beats_chance(overall) else "",
            _misjudged(group, reading.leader.run.results.macro.expected_over_observed or 1),
        ]
        if any(found):
            name = f"age {group.group}" if group.attribute == "age" else f"{group.attribute} “{group.group}”"
            faults[name] = ", and ".join(filter(None, found))
    if faults:
        detail = " ".join(f"For {name}, {fault}." for name, fault in list(faults.items())[:MOST_NAMED])
        yield Finding(f"It serves some patients worse: {listed(list(faults))}.", detail, warning=True)
    elif len(groups) > 1 and beats_chance(overall):
        unjudged = len(reading.leader.run.results.subgroups) - len(groups)
        attributes = listed(list(dict.fromkeys(group.attribute for group in groups)))
        detail = f"{len(groups)} groups by {attributes} were checked" + "; the others are too small" * bool(unjudged)
        yield Finding("No subgroup is clearly served worse.", detail + ".")


def _error(interval: Interval | None) -> float:
    return (interval[1] - interval[0]) / 3.92 if interval else np.inf


def _ranks_worse(group: Subgroup, peers: Sequence[Subgroup], overall: float) -> str:
    """Than its peers too, since within any band of age the AUC falls: age no longer helps."""
    error, peers = _error(group.auc_interval), [peer for peer in peers if peer.auc is not None]
    if group.auc is None or overall - group.auc <= max(_LEAST_GAP_IN_AUC, _CLEARLY * error):
        return ""
    fault = f"the AUC is {figure(group.auc)}, against {figure(overall)} in all"
    if not peers:
        return fault
    shares = np.array([peer.positives for peer in peers]) / sum(peer.positives for peer in peers)
    theirs = float(shares @ [peer.auc or 0 for peer in peers])
    if theirs - group.auc <= _LIKELY * np.linalg.norm([error, *(shares * [_error(p.auc_interval) for p in peers])]):
        return ""
    return fault + f" and {figure(theirs)} within the other bands of age" * (group.attribute == "age")


def _misjudged(group: Subgroup, overall: float) -> str:
    """Clearly and well off, and not merely as everyone's risks are."""
    if not (ratio := group.expected_over_observed):
        return ""
    least = max(np.log(_MOST_MISJUDGED), _CLEARLY * _error(group.expected_over_observed_interval) / ratio)
    off = min(abs(np.log(ratio)), abs(np.log(ratio / overall))) > least
    return f"it expected {100 * ratio:,.0f} for every 100 that happened" if off else ""
