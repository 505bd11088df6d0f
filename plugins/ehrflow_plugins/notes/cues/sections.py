"""The headers of a note's sections, and the words that show how its lines and lists run."""

from ehrflow_plugins.notes.cues.finder import Role
from ehrflow_plugins.notes.cues.negation import DENY
from ehrflow_plugins.notes.cues.people import FAMILY_HISTORY

_OTHER_SECTIONS = """
    {history of present illness|history of the present illness|hpi|present illness|chief complaint|cc|history}
    [past] {medical|surgical|social|psychiatric|personal|obstetric|gynecologic|birth} {history|hx}
    {pmh|pmhx|psh|pshx|sh|shx|sochx|past history|social|habits|immunizations|allergies|problem list|problems}
    [current|home|discharge|admission|outpatient] {medications|meds|diagnosis|diagnoses|instructions|condition}
    {medications on admission|review of systems|ros|vital signs|vitals|general|heent|subjective|objective}
    [physical] {exam|examination}
    {labs|laboratory data|laboratory|pertinent results|results|imaging|studies|findings|procedures|procedure}
    {assessment|plan|assessment and plan|assessment plan|a p|impression|recommendations|disposition|follow up}
    [brief] hospital course
"""

SECTIONS = {
    Role.FAMILY_SECTION: f"""
        {{{FAMILY_HISTORY}|family|fam sochx}}
        {{family|fam}} [and] {{social|soc}} {{history|hx}}
        {{social|soc}} [and] {{family|fam}} {{history|hx}}
    """,
    Role.NEGATED_SECTION: f"""
        [patient|the patient|pt|he|she] {{{DENY}}} [the following|any of the following]
        {{pertinent negatives|negative for|negatives|no history of}}
    """,
    Role.OTHER_SECTION: _OTHER_SECTIONS,
}

# A full stop after these closes no sentence.
ABBREVIATIONS = ("dr", "mr", "mrs", "vs", "approx", "incl", "st")
# A line that ends with one of these goes on; so does one whose next line begins with one of the second kind.
LEAVES_LINE_OPEN = """
    , or nor and of for any the a an with has had have in without to if is was are were her his not
    new recent acute focal significant obvious prior
""".split()  # noqa: SIM905
RESUMES_LINE = ("or", "nor", "and", "of")
LIST_MARKS = (",", "or", "nor", "and")
PLURAL_VERBS = ("are", "were", "have", "both", "all")
# These are the same for one subject or several, so they govern "X and Y" but stop at a comma.
PAST_VERBS = ("resolved", "subsided", "abated", "disappeared")
# Labels within a family history, besides the names of relatives.
KIN_LABELS = ("maternal", "paternal", "children", "child", "other", "others", "m", "f", "for")
# A colon after one of these opens a list, and so ends no scope.
INTRODUCES_LIST = """
    following these include includes including as of for if to have has experience develop develops notice occur
    differential ddx out o
""".split()  # noqa: SIM905
