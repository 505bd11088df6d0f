"""The phrases that give a concept to a relative, or to someone else who is not the patient."""

from ehrflow_plugins.notes.cues.finder import Role

RELATIVES = (
    "mother|father|mom|mum|dad|parent|parents|sister|sisters|brother|brothers|sibling|siblings|son|sons|daughter|"
    "daughters|aunt|aunts|uncle|uncles|cousin|cousins|niece|nieces|nephew|nephews|grandmother|grandmothers|grandfather|"
    "grandfathers|grandma|grandpa|grandparent|grandparents|grandson|granddaughter|grandchild|"
    "grandsons|granddaughters|grandchildren|twin brother|twin sister|"
    "relative|relatives|family member|family members|mgm|mgf|pgm|pgf"
)
OTHERS = (
    "wife|husband|spouse|partner|partners|boyfriend|girlfriend|fiance|fiancee|significant other|friend|friends|"
    "roommate|roommates|housemate|flatmate|cellmate|neighbor|neighbour|neighbors|coworker|coworkers|co worker|"
    "co workers|colleague|colleagues|boss|classmate|classmates|teammate|teacher|babysitter|nanny|caregiver|carer|"
    "donor|passenger|contact|contacts|household member|household members|someone|somebody|people|others|"
    "other children|other kids|other residents|another resident|another patient|another child|stepmother|stepfather|"
    "stepson|stepdaughter|stepbrother|stepsister|stepdad|stepmom|father of the baby|father of baby|dog|cat|"
    "aide|driver|friend of his|friend of hers|friend of mine|patient in the next bed"
)
_UNRELATED = f"""
        {{step|foster|adoptive|adopted|wife|husband|spouse|partner|friend|boyfriend|girlfriend}} {{{RELATIVES}}}
        {{mother|father|sister|brother|son|daughter|parents}} in law
"""
_WHOSE = "his|her|their|the|a|an|my|patient|the patient|both|one|two|three|several|multiple|both of his|both of her"
_SIDE = "maternal|paternal|older|younger|half|great|first degree"
_INFORMS = (
    "reports|reported|report|states|stated|state|says|said|notes|noted|noticed|notices|denies|denied|describes|"
    "described|thinks|thought|feels|felt|believes|called|calls|brought|brings|found|witnessed|observed|mentions|"
    "tells|told|asks|asked|requests|requested|gave|took|relates|at bedside|at the bedside|present|visited|"
    "drove|drives|helps|manages|provides|confirms|recalls|adds|explains|insists|worries|wonders|saw|heard|agrees"
)
_ACCOMPANIED = "lives|living|lived|resides|staying|here|presents|comes|came|discussed|spoke|met|home|today|visit"
FAMILY_HISTORY = "family history|family hx|fam hx|famhx|fhx|fh|fmh|f h|family medical history|familial history"
_ILL = (
    "has|have|had|with|is|are|was|were|committed|died|passed away|diagnosed|suffers|suffered|suffering|developed|"
    "got|caught|tested|sick|ill|being treated|treated|hospitalized|recovering|undergoing|dying|smokes|smoke|:|("
)
_CONCERNED = "concerned|worried|informed|advised|instructed|told|present|here|aware|updated|supportive|at bedside"
_ALONG = "with him|with her|with the patient"
_THE_PATIENT = """
        {patient|pt|him|her in|her to}
        {but|however|and|,} {reports|complains|endorses|c o|today|currently has|now has|now with}
        {he|she|i} {has|had|is|was|does|did|have|denies|denied|reports|complains|states|takes|smokes|also|now|developed}
        {and|,} {he|she|i}
        {died|causing|caused|worsening|worsened|triggered|leading to|contributing to} {his|her}
        who {reports|states|says|notes|noted|noticed|describes|witnessed|found|called|brought}
"""


def _only_informing(people: str) -> str:
    return f"""
        {{per|by|according to|told|called}} [his|her|their|the|a|patient|the patient] {{{people}}}
        {{{_ACCOMPANIED}}} with [his|her|their|a] {{{people}}}
        {{with the|with patient|with the patient}} {{{people}}}
        {{{people}}} [also|has|have|who] {{{_INFORMS}}}
        {{{people}}} {{is|are|was|were}} {{{_CONCERNED}|{_ALONG}}}
        with {{his|her|their}} {{{people}}} {{for|today|because|complaining}}
    """


FAMILY = {
    Role.BEFORE: f"""
        {{{RELATIVES}}} [:]
        {{{RELATIVES}}} of the patient
        {{{FAMILY_HISTORY}}} [:|of :|is positive for :|is significant for :|significant for :|positive for :]
        {{maternal|paternal|parental}} {{history|hx|side}} [:]
        {{born to|infant of}} [a|an]
        {{his|her|their}} {{child|children|baby|twin}} {{has|had|have|with}}
    """,
    Role.AFTER: f"""
        {{in|affects|affected|affecting|among}} [{_WHOSE}] [{_SIDE}] {{{RELATIVES}}}
        {{in|on}} [the|his|her|both sides of the|both sides of his|both sides of her] family
        {{runs|run|ran}} in [the|his|her|their] family
        on [the|his|her] {{mother|father|maternal|paternal}} side
    """,
    Role.CLOSING: f"""
        {{(|:}} [{_SIDE}] {{{RELATIVES}}}
    """,
    Role.FALSE: f"""
        {_only_informing(RELATIVES)}
        {_UNRELATED}
        {{mother|father}} of {{two|three|four|five|#|the baby|baby}}
        relative to
    """,
    Role.END: f"""
        {_THE_PATIENT}
        {{{OTHERS}}} {{has|had|with|is|was|died|:}}
    """,
    Role.PATIENT: """
        {patient|pt} [also|now|currently] {has|had|is|was|complains|developed|takes|smokes}
        {himself|herself|personal history|his own|her own|past medical history|pmh|presents|presented}
    """,
}

# A spouse or friend is mostly named as company, so it takes a verb of illness to give them a concept.
OTHER_PEOPLE = {
    Role.BEFORE: f"""
        {{{OTHERS}}} [also|who|, who|recently|who recently|just|both|all|at home|at work|at school] {{{_ILL}}}
        {{{OTHERS}}} {{history of|hx of|h o}}
        {_UNRELATED}
        {{{OTHERS}}} [and] {{child|children|baby|kid|kids}} {{has|have|had|with|is|are}}
        lost {{his|her|a}} {{{OTHERS}}} to
        {{works with|working with|cares for|caring for}} {{patients|children|adults|a man|a woman}} {{with|who have}}
        {{kids|children|students|residents}} at [his|her|the] {{school|daycare|day care|nursery}} {{have|had|with}}
    """,
    Role.PHRASE: """
        {exposure|exposures|exposed} to
        {outbreak|outbreaks} of
        {in contact|close contact|had contact} with
    """,
    Role.JUST_BEFORE: f"""
        {{{OTHERS}}}
        {{secondhand|second hand|passive}}
    """,
    Role.AFTER: f"""
        {{in|affects|affecting|among}} [{_WHOSE}] {{{OTHERS}}}
    """,
    Role.JUST_AFTER: """
        positive {partner|donor|contact|roommate|spouse}
        {exposure|exposures|contact|contacts|outbreak|going around|is going around}
    """,
    Role.CLOSING: f"""
        {{(|:}} {{{OTHERS}}}
    """,
    Role.FALSE: f"""
        {_only_informing(OTHERS)}
        contact {{dermatitis|lens|lenses|us|precautions|your|the}}
        eye contact
        [emergency] contact : [{OTHERS}]
        {{{OTHERS}}} {{has|had}} to
        {{cat|dog}} {{scratch|bite|scan}}
    """,
    Role.END: f"""
        {_THE_PATIENT}
        {{{RELATIVES}}}
        {{presents|presented|himself|herself|but|since|so}}
        {{checks|manages|monitors|helps with|treats}} {{his|her}}
    """,
}
