"""The phrases that deny a concept, and those that end a denial."""

from ehrflow_plugins.notes.cues.finder import Role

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
DENY = "deny|denies|denied|denying"
_CHANGE = "change|changes|increase|decrease|improvement|worsening|progression|difference|relief|response|reduction"
_DEGREE = "significant|interval|significant interval|appreciable|definite|further|real|major|recent|acute|substantial"
_WHOLLY = "entirely|completely|fully|totally|definitely|definitively"
_EVIDENCE = "evidence|sign|signs|suggestion|concern|suspicion|indication|indications|criteria|findings"

NEGATION = {
    Role.BEFORE: f"""
        {{no|without|w o|neither|nor|nil}}
        no :
        {{{DENY}}} [:|any :|the following :|any of the following :|the following symptoms :|symptoms of :]
        {{{DENY}}} [that] {{he|she|they}} {{has|had|have|is|was}}
        {{{DENY}}} to have
        no [known] [sick] contacts with
        {{no|without|not}} [any] [history|hx|evidence|signs|symptoms] of :
        [:] {{negative|neg}} for [:]
        {{negative|negatives}} :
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
    Role.PHRASE: """
        never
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
    """,
    Role.CLOSING: """
        {,|:} [patient|he|she] {denies|denied}
        {which|that} [the] {patient|he|she} [now] {denies|denied}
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
        {and|,} {stable|normal|good|regular|a history of}
        {and|,} [also|now|currently] {takes|taking|uses|using|lives|works|quit|feels|feeling|appears|looks|needs|wants}
        {and|,} {started|treated|followed|seen|here|came|comes|returns|sustained|suffers|got|gets|having|being}
        {now with|history is significant for|status post|s p}
    """,
    Role.NEW_CLAUSE: """
        {and|,} {mild|moderate|severe|some|slight|minimal|trace|known|ongoing|persistent|continued|longstanding}
        {and|,} {current|currently|former|ex|heavy|daily|active|lifelong|long time|occasional|smokes|drinks}
        , {#|one|two|three|half|a few|several|likely|possible|probable|mildly|slightly|moderately|very|morbidly|quite}
        , {chronic|new onset|worsening|intermittent|well controlled|poorly controlled|uncontrolled|obese|overweight}
        , {history of|long history of|h o|hx of|hx|pmh|bibasilar|scattered|pregnant|diabetic|asthmatic|on|in|at}
    """,
    Role.COMPLETE: """
        {allergy|allergies|surgery|surgeries|operations|hospitalizations|medications|meds|complications|exacerbation}
        {history|illness|appetite|energy}
        {complaints|concerns|questions|distress|events|overnight|issues|insurance|children|pets}
    """,
    Role.ASIDE: """
        {with|for|after|during|following|before|prior to|about|regarding|of his|of her|from his|from her}
    """,
    Role.CONDITION: """
        {once|if|whether}
    """,
    Role.AFFIRMS: """
        {is|was} {productive|constant|intermittent|mild|severe|new}
        {is|was} {stable|controlled|well controlled|worse|better|improving|improved|worsening|unchanged|positive|normal}
        {persists|persisted|improving|improved|worsened|worsening|is present|ongoing|worse|better|stable|unchanged}
        {controlled|well controlled|poorly controlled|uncontrolled|in remission|flare|flaring|managed|treated}
    """,
    Role.LASTS: """
        {x#|x #|since|daily|nightly|began|started|present|on}
        # {ppd|pack|packs|day|days|week|weeks|month|months|year|years|#}
        for {#|a|one|two|three|four|five|several|many|days|weeks|months|years}
    """,
}
