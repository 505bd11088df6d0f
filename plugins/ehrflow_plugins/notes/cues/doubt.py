"""The phrases that make a concept doubtful, or something that may happen later."""

from ehrflow_plugins.notes.cues.finder import Role
from ehrflow_plugins.notes.words import QUERY

_MAY = "may|might|could|can|would"
_LIKELY = "possible|possibly|probable|probably|likely|most likely|more likely|less likely|presumed|presumably|suspected"
_CAUSED = "due to|secondary to|related to|from|caused by|# to|# #|d t|because of|represents|representing|reflects|has"
_WHOLLY = "entirely|completely|fully|totally|definitely|definitively"
_SEEK = "return|returning|rtc|rted|call|come back|seek care|seek help|seek attention|seek medical attention|notify"
_WHERE = (
    "to the ed|to ed|to the er|to er|to clinic|to the clinic|to the hospital|to the emergency room|us|#|md|the office|"
    "to the emergency department|the clinic|your doctor|your physician|your provider|your surgeon|the doctor|physician"
)
_LOOK = (
    "watch|watch out|watching|monitor|monitored|monitoring|observe|observed|observation|look|look out|be alert|assess|"
    "check|checked|screen|screened|screening|test|tested|testing|evaluate|evaluated|evaluating|eval|work up|workup|"
    "worked up|surveillance|swab|swabbed"
)
_WARN = "warned|cautioned|warning|warnings|precautions"
_SIGNS = "signs|symptoms|warning signs|recognizing|prevention"
_FUTURE = "cause|lead to|result in|develop|experience|notice|feel|occur|include|increase the risk of|trigger"

DOUBT = {
    Role.BEFORE: f"""
        {{if|unless|whether|whether or not|in case|in case of|in the event|in the event of|lest}}
        {{if|unless|whether|should}} {{he|she|they|you|patient|pt|the patient|there}} [has|have|is|are|develops|develop]
        should {{any|symptoms|signs}}
        {{when|reasons}} to {{call|return|seek care|seek help}} [:]
        report any
        complications {{such as|like|may include|can include}}
        prophylactic [antibiotics] against
        {{empirically|empiric treatment|empiric therapy|empiric coverage|presumptively}} for
        {{{_SEEK}}} [{_WHERE}] should
        {{hold|withhold}} [dose] for
        {{counseled|counselled|educated|instructed|taught|education|teaching}} {{on|about|regarding}} [the] {{{_SIGNS}}}
        {{r o|rule out}} :
        {{{_SEEK}}} [immediately|sooner|promptly] [{_WHERE}] [immediately] {{for|with any|with worsening|with new|at}}
        go {{to the ed|to the er|to the emergency room|to the emergency department}} {{for|with}}
        {{{_LOOK}}} [closely|carefully|him|her|patient] for
        {{{_WARN}}} [given|reviewed|discussed] {{about|of|for|regarding|against|including|include|:}}
        {{warning|danger}} {{signs|symptoms}}
        {{risk|risks|chance|chances|likelihood|probability|danger}} {{of|for}}
        {{risks|side effects|adverse effects}} [may|can] {{include|including|such as|like|:}}
        risks [and benefits|, benefits and alternatives] [were|was] [discussed|explained|reviewed]
        {{possible|potential}} {{complications|side effects|risks}}
        {{{_MAY}}} [also|sometimes|rarely] {{{_FUTURE}}}
        {{prevent|prevents|preventing|prevention of|avoid|protect against|prophylaxis against|prophylaxis for|ppx for}}
        {{rule out|ro|ruling out|to exclude|exclude}}
        {{to be|being|should be|must be|will be}} ruled out for
        {{differential|differentials|differential diagnosis|differential diagnoses|ddx|d dx}} [includes|include|is|:]
        {{considerations|possibilities}} {{include|are|:}}
        {{cannot|not|unable to}} [{_WHOLLY}] {{exclude|rule out}}
        {{as needed|prn|p . r . n .|as required}} for
    """,
    Role.PHRASE: f"""
        {{{QUERY}|query|question|questionable|questionably|perhaps|maybe|poss|prob|susp|presumptive|potential|prn}}
        {{suspect|suspects|suspecting|consider|considering|equivocal|impending|threatened|anticipate|anticipated}}
        {{question|possibility|suspicion|suggestion|concern|concerns|fear|fears|afraid|scared}} {{of|for|about}}
        {{suspicious|concerning|worrisome|suggestive|equivocal|indeterminate|c f}} {{of|for}}
        c f
        {{fears|planning|contemplating|borderline for|may need|may require|might need|might require}}
        {{worried|concerned|worries}} {{about|for|that|he has|she has|it is}}
        [is|are|was|were] {{{_LIKELY}}} {{{_CAUSED}}}
        {{may|might|could}} [also|well|possibly] {{have|have had|be|represent|reflect|indicate|suggest|be having}}
        {{may|might|could}} [also] be {{{_CAUSED}}}
        {{thought|felt|believed|suspected|presumed}} to {{be|have|represent}} [{_CAUSED}]
        {{thinks|think|believes|wonders if}} {{he|she|it|this|i}} {{has|have|is|may have|might have|had}}
        {{vaccinated|immunized|vaccination|vaccine|immunization}} {{against|for}}
        {{risk factor|risk factors|prone|predisposed|susceptible}} {{for|to}}
    """,
    Role.VERDICT: f"""
        [is|are|was|were|remains|seems|,|(|:] [also|still|very|highly|strongly] {{{_LIKELY}}}
        {{is|are|was|were|remains}} {{a possibility|a concern|a consideration|questionable|uncertain|unconfirmed}}
    """,
    Role.HEADING: """
        {prophylaxis|ppx} :
    """,
    Role.CLOSING: """
        r o
    """,
    Role.AFTER: f"""
        {{not|cannot}} [be|been|yet|yet been|yet be] [{_WHOLLY}] {{ruled out|excluded}}
        {{to be|being|should be|must be|will be|need be}} {{ruled out|excluded|considered}}
        {{is|are|remains}} {{in|on}} the differential
        {{is|are|was|were}} [being] considered
        {{may|might|could|can}} {{occur|develop|be present|happen}}
    """,
    Role.JUST_AFTER: """
        {prophylaxis|ppx|prophy|proph|prevention|precautions|precaution|risk|screening|screen|surveillance|protocol}
        {workup|work up|test ordered|test pending|testing|swab|serology|titer|titers|panel|pending}
        [a|b] {vaccine|vaccines|vaccination|immunization|booster}
        {scale|questionnaire|awareness|scare}
    """,
    Role.BOTH_SIDES: """
        {vs|vs .|versus}
    """,
    Role.FALSE: """
        {as|soon as|much as|when|whenever|where|if} possible
        {worse|better|worsens|improves|only|especially|occurs} if
        {not|never|he|she|patient} report any
        {as if|if any ,|even if|if anything|if ever|if needed|if necessary|if tolerated|if at all}
        {risk factor|risk factors|screen positive|screen was positive|screening positive|testing positive|swab positive}
        {scale #|scale of|scale is|scale :|screen : positive}
        may {#|of}
    """,
    Role.LINK: """
        {including|such as|not limited to|but not limited to|but are not limited to|signs of|symptoms of|as well as}
        {to include|which include|which includes}
    """,
    Role.END: """
        {but|however|although|though|despite|whereas|while|because|since|given|then|so|therefore|which|who}
        {due to|secondary to|in the setting of|in view of|in light of|as a result of|status post|s p|known|h o}
        {,|and} [the] {he|she|we|i|patient|pt|there}
        {,|and} {has|had|is|was|will|continue|start|started|take|give|use|treat|call|return|please|on|now}
        {shows|showed|revealed|demonstrated|confirmed|confirms|found|diagnosed|positive|presents|presented|admitted}
        {with|has|given|and|,} [a|his|her] {history|hx} of
        {in|for} {a|this} {patient|pt|man|woman|#}
        {for|of|from|with|to} {his|her}
        {risk factors|rf} {include|are|:}
        {regarding his|regarding her|follow up|followup|f u|recheck|refill|management}
        {as the cause of|as a cause of|as cause of|as the source of|causing|to explain|explaining}
    """,
    Role.NEW_CLAUSE: """
        , {#|chronic|stable|current|former|ongoing|well controlled|poorly controlled}
    """,
    Role.ASIDE: """
        {with|for|after|during|from}
    """,
    Role.AFFIRMS: """
        [is|was] {stable|controlled|well controlled|improving|improved|unchanged}
    """,
}
