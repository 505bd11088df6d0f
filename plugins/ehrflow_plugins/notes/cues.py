"""The phrases that negate a concept, give it to a relative, or head a section.

A line is one pattern, written as `split_words` leaves text: `{a|b}` is a choice and `[a|b]` an optional one.
Where cues overlap, the one that starts first wins, then the longest.
"""

from enum import Enum, auto


class Role(Enum):
    BEFORE = auto()  # governs what follows, through a list
    JUST_BEFORE = auto()  # governs the next concept only
    AFTER = auto()  # governs the concept that it follows; the whole list, if its verb is plural
    EITHER_SIDE = auto()  # JUST_BEFORE where a concept comes next, and otherwise AFTER
    ANSWER = auto()  # AFTER, if it closes its clause, as on a form; otherwise BEFORE
    FALSE = auto()  # looks like a cue and is none; it also acts as an ASIDE
    LINK = auto()  # carries a scope on, as a comma does
    END = auto()  # closes any scope
    PATIENT = auto()  # closes any scope, and holds even within a family history section
    ASIDE = auto()  # suspends a scope until the list goes on
    CONDITION = auto()  # what follows has not happened yet, so no AFTER cue holds
    AFFIRMS = auto()  # the concept before it is the subject of a new clause
    FAMILY_SECTION = auto()
    NEGATED_SECTION = auto()
    OTHER_SECTION = auto()


_SHOW = "show|shows|showed|shown|reveal|revealed|demonstrate|demonstrated|identify|suggest|indicate|detect|find|see"
_HAVE = (
    "have|has|had|having|experience|experienced|experiencing|develop|developed|exhibit|exhibited|exhibiting|display|"
    "report|reported|reporting|endorse|endorsed|describe|note|noted|notice|noticed|recall|feel|felt|appreciate|"
    "sustain|sustained|suffer|suffered|require|required|use|used|manifest|produce|cause|elicit|get|"
    "drink|smoke|support|favor|meet|give|carry|mention|represent|contain"
)
_SEEN = (
    "seen|present|identified|noted|found|detected|observed|appreciated|appreciable|evident|visualized|visualised|"
    "visible|demonstrated|reported|elicited|heard|palpated|palpable|apparent|suspected|confirmed|felt|shown|recurred"
)
_DENY = "deny|denies|denied|denying"
_CHANGE = "change|changes|increase|decrease|improvement|worsening|progression|difference|relief|response|reduction"
_DEGREE = "significant|interval|significant interval|appreciable|definite|further|real|major|recent|acute|substantial"
_WHOLLY = "entirely|completely|fully|totally|definitely|definitively"
_EVIDENCE = "evidence|sign|signs|suggestion|concern|suspicion|indication|indications|criteria|findings"

NEGATION = {
    Role.BEFORE: f"""
        {{no|without|w o|neither|nor|never|nil}}
        {{{_DENY}}} [:|any :|the following :|any of the following :|the following symptoms :|symptoms of :]
        {{{_DENY}}} [that] {{he|she|they}} {{has|had|have|is|was}}
        {{{_DENY}}} to have
        {{no|without|not}} [any] [history|hx|evidence|signs|symptoms] of :
        [:] {{negative|neg}} for [:]
        {{unremarkable|nonrevealing|unrevealing|noncontributory|non contributory}} for [:]
        {{absence|lack|resolution|free|clear|devoid|denial|exclusion}} of
        free from
        {{low|very low|little}} [clinical] {{suspicion|probability|likelihood|evidence|concern}} {{of|for}}
        {{unlikely|not likely}} to {{be|have|represent}}
        negative [stress|exercise|blood|urine] {{test|tests|study|screen}} for
        negative {{workup|work up|evaluation|scan|ct|biopsy|history}} for
        pertinent negatives [:|include|are]
        {{ruled|rules}} {{out|him out|her out|the patient out}} for
        {{rules out|excludes|argues against|argue against|evidence against}}
        {{not|never}} [currently|recently|previously|ever|yet|really|been|actually|clearly] {{{_HAVE}|{_SHOW}}}
        {{not|never}} [been|be] {{diagnosed|associated|consistent|compatible|presenting}} with
        {{not|never}} [been|be] {{accompanied|troubled|bothered}} {{with|by}}
        {{not|never}} [been|be] {{complain|complained|complaining|aware|suggestive|indicative}} {{of|for}}
        not [be] {{diagnostic|suspicious|typical|characteristic|concerning|significant|positive}} {{of|for}}
        {{not|never}} {{suffer|suffered|suffering}} from
        {{not|never}} {{admit|admitted}} to
        not {{appear|appears|seem|seems}} to {{have|be|represent|be in|be having}}
        not {{known|found|felt|thought|noted|believed|reported}} to {{have|be|represent|be in}}
        not {{believe|think|feel}} [that] {{he|she|this|there|the patient|patient}} {{has|had|is|was}}
        {{not|never}} been told [that] {{he|she}} {{has|had}}
        {{nobody|no one}} [else] [in the family|in his family|in her family] {{has|had|has had|with|was diagnosed with}}
        not {{look|appear|sound|seem}} [like]
        not {{in any|with any|any}}
        {{fail|fails|failed|failing|unable}} to {{{_SHOW}|elicit|appreciate}}
        {{cannot|can not}} {{see|find|detect|identify|appreciate}}
        {{nothing|none}} [to] {{suggest|suggests|suggesting|indicate|indicates}}
        {{rather than|instead of}}
        no longer [has|have|having|reports|complains of]
    """,
    Role.JUST_BEFORE: """
        {non|none|doubt}
        not [been|be] [a|an|in|in acute|on|due to]
        not [been|be] {currently|really|very|too|overly|particularly|terribly|acutely|significantly}
    """,
    Role.EITHER_SIDE: """
        [:] {negative|neg|absent|resolved|ruled out|excluded}
        : none
    """,
    Role.AFTER: f"""
        not [been|be|well|clearly|definitely|currently] {{present|seen|identified|found|detected|observed|appreciated}}
        not [been|be] {{evident|visualized|visualised|visible|elicited|heard|palpated|palpable|apparent|recurred}}
        {{is|are|was|were}} {{not|never}} {{{_SEEN}}}
        {{cannot|can not|could not}} be {{{_SEEN}}}
        no longer {{{_SEEN}|a problem|an issue}}
        {{is|are|was|were}} [also|all|both] denied
        , [now|since|which has|which has since|which|which have|which was] {{resolved|ruled out}}
        {{unlikely|not likely|free|gone|disappeared|subsided|abated|went away|none seen|none noted}}
        : {{not present|not seen|not detected|not identified|nil}}
    """,
    Role.ANSWER: f"""
        {{:|?}} [patient|he|she] {{no|never|{_DENY}}}
        , {{denies|denied}}
        {{which|that}} [the] {{patient|he|she}} [now] {{denies|denied}}
    """,
    Role.FALSE: f"""
        {{no|without}} [{_DEGREE}|any] {{{_CHANGE}}}
        no {{further increase|doubt|wonder|matter|better|worse|more than|less than|later than|question}}
        {{no|without}} [known|clear|obvious|apparent|definite] {{cause|etiology|explanation|reason|source}} {{of|for}}
        without {{difficulty|doubt|fail|contrast|iv contrast|intravenous contrast|assistance|incident|success}}
        with {{and|or}} without
        not {{only|just|necessarily|certain|sure|clear|uncommon|unusual}}
        whether or not
        {{not|cannot|never}} [be|been|yet|yet been|yet be] [{_WHOLLY}] {{ruled out|excluded|exclude|rule out|resolved}}
        {{to be|being|should be|must be|will be|need be}} {{ruled out|excluded}} [for]
        {{partially|partly|nearly|almost|mostly|largely|incompletely}} [completely] resolved
        {{partial|incomplete|near|until}} resolution of
        not {{have|had|show|shown}} [any] [{_DEGREE}] {{{_CHANGE}}}
        {{gram|coagulase|coag|rh|false|triple|culture|receptor|her2|er|pr}} {{negative|neg}}
        free {{air|fluid|wall|water|t4|t3|text|flap|gas|intraperitoneal}}
        [:] {{negative pressure|none of}}
        {{increase|change|changes|improvement|worsening|progression}} {{in|of}}
    """,
    Role.LINK: f"""
        {{suspicious|concerning|worrisome|diagnostic|suggestive|indicative|{_EVIDENCE}}} {{for|of}}
        {{consistent|compatible|associated|problems|problem|trouble|difficulty|difficulties|issues}} with
        {{to suggest|to indicate|to support|suggesting|including|such as|specifically|namely|as well as}}
        {{reports|report|history|episodes|complaints|symptoms}} of
        {{having|ever}} had
    """,
    Role.END: """
        {but|however|although|though|yet|despite|whereas|while}
        {except|apart from|aside from|other than|with the exception of|besides}
        {nevertheless|nonetheless|instead|still|only|just|unless|until|so|therefore|thus|because|then|plus|+}
        {which|who|whose|when|where|given}
        {due to|secondary to|related to|attributed to|caused by|in the setting of|in spite of|as a result of}
        {cause|causes|source|etiology|reason|origin|explanation|treatment|therapy} {of|for}
        {positive for|pos for|significant for|notable for|remarkable for|presence of}
        {he|she|they|we|patient|pt|there}
        {has|had|does|did|will|reports|states|notes|complains|complained|complaining|c o|endorses|endorsed|admits}
        {presents|presented|presenting|admitted|developed|underwent|continues|continued|remains|diagnosed}
        {shows|showed|showing|reveals|revealed|demonstrates|demonstrated|found to have}
        {and|,} [also|now] {is|was|are|were|with|reported|positive|his|her|the|now}
        {and|,} {mild|moderate|severe|some|slight|minimal|trace|stable|normal|good|regular|known|a history of}
        {now with|history is significant for|status post|s p}
    """,
    Role.ASIDE: """
        {with|for|after|since|during|following|before|prior to|about|regarding|on|of his|of her|from his|from her}
    """,
    Role.CONDITION: """
        {once|if|whether}
    """,
    Role.AFFIRMS: """
        {is|was} {stable|controlled|well controlled|worse|better|improving|improved|worsening|unchanged|positive|normal}
        {persists|persisted|improving|improved|worsened|is present}
    """,
}

RELATIVES = (
    "mother|father|mom|mum|dad|parent|parents|sister|sisters|brother|brothers|sibling|siblings|son|sons|daughter|"
    "daughters|aunt|aunts|uncle|uncles|cousin|cousins|niece|nieces|nephew|nephews|grandmother|grandmothers|grandfather|"
    "grandfathers|grandma|grandpa|grandparent|grandparents|grandson|granddaughter|grandchild|twin brother|twin sister|"
    "relative|relatives|family member|family members|mgm|mgf|pgm|pgf"
)
_WHOSE = "his|her|their|the|a|an|my|patient|the patient|both|one|two|three|several|multiple|both of his|both of her"
_SIDE = "maternal|paternal|older|younger|half|great|first degree"
_INFORMS = (
    "reports|reported|report|states|stated|state|says|said|notes|noted|noticed|notices|denies|denied|describes|"
    "described|thinks|thought|feels|felt|believes|called|calls|brought|brings|found|witnessed|observed|mentions|"
    "tells|told|asks|asked|requests|requested|gave|took|relates|at bedside|at the bedside|present|visited"
)
_ACCOMPANIED = "lives|living|lived|resides|staying|here|presents|comes|came|discussed|spoke|met|home|today|visit"
_FAMILY_HISTORY = "family history|family hx|fam hx|famhx|fhx|fh|fmh|f h|family medical history|familial history"

FAMILY = {
    Role.BEFORE: f"""
        {{{RELATIVES}}} [:]
        {{{RELATIVES}}} of the patient
        {{{_FAMILY_HISTORY}}} [:|of :|is positive for :|is significant for :|significant for :|positive for :]
        {{maternal|paternal|parental}} {{history|hx|side}} [:]
        {{his|her|their}} {{child|children}} {{has|had|have|with}}
    """,
    Role.AFTER: f"""
        {{in|affects|affected|affecting|among}} [{_WHOSE}] [{_SIDE}] {{{RELATIVES}}}
        {{in|on}} [the|his|her|both sides of the|both sides of his|both sides of her] family
        {{runs|run|ran}} in [the|his|her|their] family
        on [the|his|her] {{mother|father|maternal|paternal}} side
    """,
    Role.ANSWER: f"""
        {{(|:}} [{_SIDE}] {{{RELATIVES}}}
    """,
    Role.FALSE: f"""
        {{per|by|according to|told|called}} [his|her|their|the|patient|the patient] {{{RELATIVES}}}
        {{{_ACCOMPANIED}}} with [his|her|their|the|patient|the patient] {{{RELATIVES}}}
        {{{RELATIVES}}} [also|has|have|who] {{{_INFORMS}}}
        {{{RELATIVES}}} {{is|are|was|were}} {{concerned|worried|informed|advised|instructed|told|present}}
        with {{his|her|their}} {{{RELATIVES}}} {{for|today|because|complaining}}
        {{mother|father}} of {{two|three|four|five|2|3|4|5}}
        relative to
    """,
    Role.END: """
        {patient|pt}
        {but|however|and|,} {reports|complains|endorses|c o|today|currently has}
        {he|she|i} {has|had|is|was|does|did|have|denies|denied|reports|complains|states|takes|smokes|also|now|developed}
    """,
    Role.PATIENT: """
        {patient|pt} [also|now|currently] {has|had|is|was|complains|developed|takes|smokes}
        {himself|herself|personal history|his own|her own|past medical history|pmh|presents|presented}
    """,
}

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
        {{{_FAMILY_HISTORY}|family|fam sochx}}
        {{family|fam}} [and] {{social|soc}} {{history|hx}}
        {{social|soc}} [and] {{family|fam}} {{history|hx}}
    """,
    Role.NEGATED_SECTION: f"""
        [patient|the patient|pt|he|she] {{{_DENY}}} [the following|any of the following]
        {{pertinent negatives|negative for|negatives|no history of}}
    """,
    Role.OTHER_SECTION: _OTHER_SECTIONS,
}

# A full stop after these closes no sentence.
ABBREVIATIONS = ("dr", "mr", "mrs", "vs", "approx", "incl", "st")
# A line that ends with one of these goes on; so does one whose next line begins with one of the second kind.
LEAVES_LINE_OPEN = (",", "or", "nor", "and", "of", "for", "any", "the", "a", "with", "has", "had", "in", "without")
RESUMES_LINE = ("or", "nor", "and", "of")
LIST_MARKS = (",", "or", "nor", "and")
PLURAL_VERBS = ("are", "were", "have", "both", "all")
# These are the same for one subject or several, so they govern "X and Y" but stop at a comma.
PAST_VERBS = ("resolved", "subsided", "abated", "disappeared")
# Labels within a family history, besides the names of relatives.
KIN_LABELS = ("maternal", "paternal", "children", "child", "other", "others", "m", "f", "for")
