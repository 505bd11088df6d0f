"""Builds the tables in core/ehrflow_core/codes/data from CMS's and AHRQ's files. README.md there lists them.

python -m tools.code_tables.build FOLDER
"""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import polars as pl

from ehrflow_core import ICD9, ICD10
from ehrflow_core.codes import OTHER_VERSION
from ehrflow_core.codes.sexes import sex_of_codes
from tools.code_tables.published import Link, Published

DATA = Path(__file__).parents[2] / "core" / "ehrflow_core" / "codes" / "data"
# Categories that AHRQ's last CCS table (2019) predates, with the group of their nearest older relatives.
_NEWER_CCS = {"U071": "7", "U09": "7", "U070": "132", "I1A": "98", "I5A": "104", "J4A": "133", "QA0": "654"}
_NEWER_CCS |= {"W44": "2618", "Z58": "255", "Z854A": "28", "F067": "653", "E11A": "49"}
_NEWER_CCSR = {"QA0": "MBD014", "E11A": "END002"}
_CATCH_ALL = r"(?i)^(other|residual|miscellaneous|E codes)|cancer(s?;| of) other|subsequent enc|sequela|in remission"
_NOT_DISEASES = (
    r"^(10|45|102|163|176|189|196|218|24[569]|25[0-24-7]|663|(FAC|SYM|EXT).*|CIR012|PNL001|PRG0(0[12]|16|29|30))$"
)
# CMS maps persistent atrial fibrillation to flutter, and plain vomiting to an epidemic. It predates the rest.
_CORRECTIONS = {"I481": "42731", "R1111": "78703", "F32A": "311", "K7682": "5722"}
_CLOSEST_SHARE = 0.8  # of an ICD-9 code's use, given to its closest ICD-10 code
_UNSEEN_USE = 0.01
_TWIN_SHARE = 0.25
_ONE_SEX = 0.95
_SELDOM_MEANT = {"assault", "intentional", "undetermined", "sequela", "subsequent"}


class Version:
    """One ICD version's codes at every depth."""

    def __init__(self, system: str, titles: dict[str, str], billable: set[str], ccs: dict[str, str]) -> None:
        self.system, self.titles, self.billable, self.ccs = system, titles, billable, dict(ccs)
        self.complete = billable | set(ccs)  # now or in an earlier year
        self.under: dict[str, list[str]] = defaultdict(list)
        for code in sorted(self.complete):
            for prefix in self.prefixes(code):
                self.under[prefix].append(code)
        self.use: dict[str, float] = defaultdict(float)
        self.ccsr: dict[str, str] = {}
        self.translation: dict[str, str] = {}
        self.also: dict[str, list[str]] = {}

    def prefixes(self, code: str) -> list[str]:
        """The code itself, then each parent up to its category."""
        return [code[:length] for length in range(len(code), 2 + (self.system == ICD9 and code[0] == "E"), -1)]

    def weight(self, code: str) -> float:
        """Where nothing is known of their use, "unspecified" and "initial encounter" outweigh their siblings."""
        return self.use[code] + _UNSEEN_USE * (5 if code.endswith("9") or code[6:] == "A" else 1)

    def most_used(self, codes: Iterable[str], value: Mapping[str, str]) -> str | None:
        votes = Counter[str]()
        for code in codes:
            if code in value:
                votes[value[code]] += self.weight(code)
        return max(sorted(votes), key=votes.__getitem__, default=None)

    def fill(self, value: dict[str, str], kind: Mapping[str, str]) -> None:
        """Give each code that has no value that of its nearest relatives: of its `kind`, with titles most alike."""
        given = dict(value)
        for code in sorted(self.complete - set(given)):
            words = _words(self.titles.get(code, ""))
            for prefix in self.prefixes(code):
                relatives = [other for other in self.under[prefix] if other in given]
                likeness = {
                    other: (kind.get(other) == kind.get(code), *_likeness(words, self.titles.get(other, "")))
                    for other in relatives
                }
                best = max(likeness.values(), default=None)
                votes = Counter(given[other] for other in relatives if likeness[other] == best)
                if found := given.get(prefix) or max(votes, key=votes.__getitem__, default=None):
                    value[code] = found
                    break

    def usual(self, code: str) -> str:
        """The most used complete code that begins so, within the most used CCS group."""
        if code in self.billable:
            return code
        current = [child for child in self.under[code] if child in self.billable] or self.under[code]
        group = self.ccs.get(code) or self.most_used(current, self.ccs)
        return max([child for child in current if self.ccs.get(child) == group] or current, key=self.weight)


def default_ccsr(ten: Version, categories: dict[str, list[str]], defaults: dict[str, str]) -> None:
    """AHRQ's default; where it names none or a discontinued one, the code's category that is most often a default."""
    chosen = Counter(group for code, group in defaults.items() if len(categories.get(code, ())) > 1)
    offered = Counter(group for groups in categories.values() if len(groups) > 1 for group in groups)
    for code, groups in categories.items():
        likeliest = max(groups, key=lambda group: chosen[group] / (offered[group] or 1))
        ten.ccsr[code] = defaults[code] if defaults.get(code) in groups else likeliest


def translate(source: Version, target: Version, links: dict[str, list[Link]], back: dict[str, list[Link]]) -> None:
    """Choose each code's closest among CMS's alternatives, and note the other parts of a combination."""
    for code, alternatives in links.items():
        words = _words(source.titles.get(code, ""))

        def rank(link: Link, code: str = code, words: set[str] = words) -> tuple[object, ...]:
            title = target.titles.get(link.target) or target.titles.get(target.usual(link.target), "")
            theirs = _words(title)
            return (
                source.ccs.get(code) != target.ccs.get(link.target),
                link.part > 1,
                link.approximate,
                -target.use[link.target],
                _is_other(title) != _is_other(source.titles.get(code, "")),
                bool((theirs - words) & _SELDOM_MEANT),
                all(reverse.target != code for reverse in back.get(link.target, ())),
                len(theirs - words),
                "unspecified" not in title.lower(),
                len(link.target),
                link.target,
            )

        closest = min((link for link in alternatives if link.target in target.under), key=rank)
        source.translation[code] = closest.target
        parts = defaultdict(list)
        for link in alternatives:
            if closest.part and link.scenario == closest.scenario and link.part != closest.part:
                parts[link.part].append(link.target)
        # A part with alternatives in several groups says nothing sure.
        sure = [codes for codes in parts.values() if len({target.ccs.get(other) for other in codes}) == 1]
        source.also[code] = [max(codes, key=target.weight) for codes in sure]


def _likeness(words: set[str], title: str) -> tuple[int, bool]:
    """One shared word is chance. Failing more, a new code was most likely carved out of "other"."""
    shared = len(words & _words(title) - {"with", "without", "other"})
    return shared if shared > 1 else 0, "other" in _words(title)


def _is_other(title: str) -> bool:
    return title.startswith("Other") and not title.startswith("Other and unspecified")


@cache
def _words(title: str) -> set[str]:
    return set(re.findall(r"[a-z]{3,}", title.lower())) - {"unspecified", "uncomplicated", "and", "the"}


def reversed_links(links: dict[str, list[Link]]) -> dict[str, list[Link]]:
    reverse = defaultdict(list)
    for code, alternatives in links.items():
        for link in alternatives:
            reverse[link.target].append(Link(code, approximate=True, scenario=0, part=0))
    return dict(reverse)


def carry_use(nine: Version, ten: Version, links: dict[str, list[Link]], reverse: dict[str, list[Link]]) -> None:
    """Only ICD-9's use is counted. Each code's goes to its closest ICD-10 code, and to those linked either way."""
    for code, closest in nine.translation.items():
        others = {link.target for link in (*links[code], *reverse.get(code, ()))}
        # CMS's only link for a fall by slipping is slipping *without* a fall; the links back know better.
        in_group = {other for other in others if ten.ccs.get(other) == nine.ccs.get(code)}
        likeliest = {closest} if closest in in_group or not in_group else in_group
        for share, heirs in ((_CLOSEST_SHARE, likeliest), (1 - _CLOSEST_SHARE, others)):
            for heir in heirs:
                ten.use[heir] += share * nine.use[code] / len(heirs)
    ten.use["U071"] = 1  # COVID-19 came later than the counts
    # A code that has been divided since leaves its use to the child that says least.
    for code in sorted(set(ten.use) - ten.billable):
        if children := [child for child in ten.under[code] if child in ten.billable]:
            ten.use[min(children, key=lambda child: _vaguest_first(child, ten.titles[child]))] += ten.use.pop(code)


def _vaguest_first(code: str, title: str) -> tuple[bool, str]:
    """ICD writes "unspecified" as 9, or else as 0."""
    return "unspecified" not in title.lower(), code.replace("9", "!")


def implied_by_translation(source: Version, target: Version) -> set[str]:
    """The codes that a patient with their translation has probably had: 305.1 became F17.210, among others.

    Of the codes that share a translation, those count whose group is the translation's own or holds a fair share.
    """
    sharing = defaultdict(list)
    for code, translation in source.translation.items():
        sharing[translation].append(code)
    implied = set()
    for translation, codes in sharing.items():
        use = Counter[str | None]()
        for code in codes:
            use[source.ccs.get(code)] += source.weight(code)
        fair = {group for group, weight in use.items() if weight >= _TWIN_SHARE * use.total()}
        # Aftercare and late effects take in codes from every chapter.
        if re.match("90[5-9]|V5[48]|Z" if target.system == ICD9 else "Z", translation) and len(use) > 2:
            fair = set()
        implied |= {code for code in codes if source.ccs.get(code) in fair | {target.ccs.get(translation)}}
    return implied


def table_of(version: Version, other: Version) -> pl.DataFrame:
    implied, rows = implied_by_translation(version, other), []
    for code, children in sorted(version.under.items()):
        usual = version.usual(code)
        rows.append(
            {
                "code": code,
                "title": version.titles.get(code),
                "billable": code in version.billable,
                "usual": None if usual == code else usual,
                "use": round(version.use[code]) if code in version.complete else 0,
                "ccs": version.ccs.get(code) or version.ccs.get(usual),
                "ccsr": version.ccsr.get(code) or version.most_used(children, version.ccsr),
                "translation": version.translation.get(code) or version.translation.get(usual),
                "also": " ".join(version.also.get(usual, ())) or None,
                "implied": code in implied,
            }
        )
    return pl.DataFrame(rows, infer_schema_length=None).cast({"use": pl.UInt32})


def with_who_codes(table: pl.DataFrame, who: pl.DataFrame) -> pl.DataFrame:
    """Add the codes that only WHO's ICD-10 has, each grouped and translated like an ICD-10-CM code."""
    if wrong := set(who["code"]) & set(table["code"]) | set(who["like"]) - set(table["code"]):
        raise SystemExit(f"who-icd10.csv must map codes that ICD-10-CM lacks to codes that it has: {sorted(wrong)}")
    added = who.join(table, left_on="like", right_on="code", suffix="_like").with_columns(
        title=pl.coalesce("title", "title_like"), usual="like", billable=False, implied=False, use=pl.lit(0, pl.UInt32)
    )
    return pl.concat([table, added.select(table.columns)]).sort("code")


def groups_of(published: Published, tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    codes = pl.concat(table.filter("billable").with_columns(system=pl.lit(system)) for system, table in tables.items())
    codes = codes.with_columns(sex=sex_of_codes(codes))
    parts = []
    for grouping, names in (("ccs", published.ccs_names()), ("ccsr", published.ccsr_names())):
        shares = {sex: pl.col("sex").eq_missing(sex).mean() for sex in ("female", "male")}
        sex = pl.coalesce(pl.when(share >= _ONE_SEX).then(pl.lit(name)) for name, share in shares.items())
        sexes = codes.group_by(group=grouping).agg(sex=sex)
        named = pl.DataFrame({"grouping": grouping, "group": list(names), "name": list(names.values())})
        parts.append(named.join(sexes, on="group", how="left", maintain_order="left"))
    no_disease = pl.col("name").str.contains(_CATCH_ALL) | pl.col("group").str.contains(_NOT_DISEASES)
    return pl.concat(parts).with_columns(predictable=~no_disease)


def build(folder: Path) -> dict[str, pl.DataFrame]:
    published = Published(folder)
    nine = Version(ICD9, *published.icd9_titles(), published.icd9_ccs())
    ten = Version(ICD10, *published.icd10_titles(), published.icd10_ccs())
    versions = {ICD9: nine, ICD10: ten}
    links = {system: published.links(system) for system in versions}
    nine.use.update(published.icd9_use())

    # CMS maps no adverse effect of a drug forwards, but maps them all back.
    reverse = reversed_links(links[ICD10])
    links[ICD9] = reverse | links[ICD9]
    translate(nine, ten, links[ICD9], links[ICD10])
    translate(ten, nine, links[ICD10], links[ICD9])
    carry_use(nine, ten, links[ICD9], reverse)

    default_ccsr(ten, published.ccsr_categories(), published.ccsr_defaults())
    for prefix, group in _NEWER_CCSR.items():
        ten.ccsr.update(dict.fromkeys(ten.under[prefix], group))
    ten.fill(ten.ccsr, {})
    for prefix, group in _NEWER_CCS.items():
        ten.ccs.update(dict.fromkeys(ten.under[prefix], group))
    ten.fill(ten.ccs, ten.ccsr)
    ten.translation.update(_CORRECTIONS)
    ten.fill(ten.translation, ten.ccs)
    nine.fill(nine.translation, nine.ccs)
    nine.ccsr = {code: ten.ccsr[closest] for code, closest in nine.translation.items() if closest in ten.ccsr}
    nine.fill(nine.ccsr, nine.ccs)

    tables = {system: table_of(version, versions[OTHER_VERSION[system]]) for system, version in versions.items()}
    tables[ICD10] = with_who_codes(tables[ICD10], published.who_codes())
    built = {system.lower(): table for system, table in tables.items()} | {"groups": groups_of(published, tables)}
    return built | published.procedures()


def write(table: pl.DataFrame, name: str) -> None:
    table.write_parquet(DATA / f"{name}.parquet", compression_level=22, statistics=False, data_page_size=1 << 24)


if __name__ == "__main__":
    for name, table in build(Path(sys.argv[1])).items():
        write(table, name)
