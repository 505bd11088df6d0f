"""Who was studied. Counts leave this module only as text that is safe to show."""

from itertools import pairwise
from textwrap import wrap

from attrs import frozen

from ehrflow.report.privacy import HIDDEN, LEAST, Nested, count, is_small, partition, splits_off_few, without_locations
from ehrflow.report.reading import Reading
from ehrflow.report.sheets import Cell, Column, Row, Table, headed
from ehrflow.report.wording import capital

_CASES_FOR_QUARTILES = 4 * LEAST
_OLDEST_STATED = 89
_MOST_CODES = 10
_RARE_GROUPS = "rarer groups together"
_LAST_GROUPS = ("all other", "not recorded", _RARE_GROUPS)


@frozen
class Step:
    name: str
    remaining: str
    lost: str
    reason: str  # for leaving

    @property
    def lines(self) -> tuple[list[str], list[str]]:
        """The words of its two boxes in the flow diagram."""
        return wrap(self.name, 30), wrap(self.reason, 28) if self.lost else []


@frozen
class Group:
    attribute: str
    name: str
    cases: str
    share: str


def flow(reading: Reading) -> list[Step]:
    study, counts = reading.result.study, reading.counts
    steps = [(step.step, step.remaining, step.left_out or f"not among the {step.step}") for step in study.attrition]
    if not steps or steps[-1][1] != len(study.scored):
        steps.append(("cases held out for testing", len(study.scored), "used only to fit the model"))
    if reading.cases < len(study.scored):
        had = "the outcome" if len(reading.distinct) == 1 else f"every {reading.noun}"
        steps.append(("cases at risk", reading.cases, f"already had {had}, or could not have it"))
    return [
        Step(
            capital(without_locations(name)),
            counts.show(now),
            counts.difference(then, now) if then > now else "",
            without_locations(why),
        )
        for (_, then, _), (name, now, why) in pairwise([steps[0], *steps])
    ]


def attrition(steps: list[Step]) -> Table:
    columns = [*headed("Step", "Remaining", "Left out"), Column("Why", words=True)]
    rows = [Row([Cell(s.name), Cell(s.remaining), Cell(s.lost), Cell(s.reason if s.lost else "")]) for s in steps]
    return Table("attrition", "From patients to cases", columns, rows)


def groups_of(reading: Reading) -> list[Group]:
    groups = []
    for attribute in reading.tested_people:
        sizes = dict(attribute.value_counts().rows())
        # Free text that only a few share could point to a person.
        if attribute.name not in ("sex", "age") and (rare := [name for name, size in sizes.items() if is_small(size)]):
            sizes[_RARE_GROUPS] = sum(map(sizes.pop, rare))
        names = sorted(sizes, key=lambda name: (name != "under 18", name in _LAST_GROUPS, name))
        cells = partition([sizes[name] for name in names])
        groups += [Group(attribute.name, name, *cell) for name, cell in zip(names, cells, strict=True)]
    return groups


def characteristics(reading: Reading, groups: list[Group]) -> Table:
    titles, ages = {}, reading.ages
    if len(ages) >= _CASES_FOR_QUARTILES:
        years = [int(ages.quantile(share, "linear") or 0) for share in (0.5, 0.25, 0.75)]
        stated = [f"over {_OLDEST_STATED}" if age > _OLDEST_STATED else age for age in years]
        titles["age"] = "Age (median {}, quartiles {} and {})".format(*stated)
    rows = [Row([Cell("All"), Cell(reading.counts.show(reading.cases)), Cell()])] + [
        Row([Cell(g.name), Cell(g.cases), Cell(g.share)], titles.get(g.attribute, capital(g.attribute))) for g in groups
    ]
    columns = headed("At the time of prediction", "Cases", "Share")
    return Table("characteristics", "The cases tested", columns, rows, "Attribute")


def rules(reading: Reading) -> Table | None:
    rows = [
        Row(
            [
                Cell(without_locations(f"{rule['table']}: {rule['reason']}")),
                Cell(rule["action"]),
                Cell("" if rule["action"] == "unread" else count(rule["rows"])),
            ]
        )
        for rule in reading.result.data["rules_applied"]
    ]
    columns = [Column("Table and reason", words=True), Column("Action", words=True), Column("Rows")]
    return Table("rules", "Rows left out or adjusted", columns, rows) if rows else None


def matches(reading: Reading) -> Table | None:
    """A code that few patients have goes unnamed, and a rule's total is blurred if it would give such a count."""
    rows = []
    for match in reading.result.study.matches:
        named = [(code, name, number) for code, name, number in match.codes[:_MOST_CODES] if number >= LEAST]
        total = Nested.of([*(number for *_, number in named), sum(number for *_, number in named)]).show(match.patients)
        group = f"{without_locations(match.rule)}: {total} patients"
        rows += [Row([Cell(name, note=code * (code != name)), Cell(f"{n:,}")], group) for code, name, n in named]
        rows += [Row([Cell("Rarer codes" if match.codes else "Any"), Cell("" if match.codes else total)], group)] * (
            len(named) < len(match.codes) or not match.codes
        )
        rows += [Row([Cell("Nothing matches", note=part), Cell("0")], group) for part in match.unmatched]
    columns = [Column("Matched", words=True, notes="Code"), Column("Patients")]
    return Table("rule-matches", "What each rule matched", columns, rows, "Rule") if rows else None


def known_shares(reading: Reading) -> dict[str, str]:
    """For a saved model, the share of events that it knows: in all, and by kind."""
    data, known = reading.result.data, reading.result.coverage
    if not known:
        return {}
    totals = {"all events": data["events"], **data["events_by_kind"]}
    shares = {"all events": known["known_events"], **known["known_events_by_kind"]}
    # A whole percentage of several hundred no longer tells one count from the next.
    return {
        kind: HIDDEN if (total := totals.get(kind, 0)) < 500 and splits_off_few(share, total) else f"{share:.0%}"
        for kind, share in shares.items()
    }


def coverage(shares: dict[str, str]) -> Table | None:
    rows = [Row([Cell(capital(kind)), Cell(share)]) for kind, share in shares.items()]
    return Table("coverage", "What the model knows of this data", headed("Kind", "Known"), rows) if rows else None
