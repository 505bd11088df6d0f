"""The ingredients of a drug, from its name as somebody typed it."""

import re
from typing import NamedTuple

_NUMBER = r"\d*[.,]?\d+(?:,\d{3})*"
_UNIT = r"(?:m?cg|[mµμu]?g|gm|grams?|kg|ml|l|meq|mmol|m?iu|units?|u|hours?|hrs?|h|days?|actuat|act|dose|puffs?)\b"
_AMOUNT = rf"{_NUMBER}(?:\s*[-/:]\s*{_NUMBER})*"
DOSE = rf"{_AMOUNT}\s*(?:million\s+)?(?:%|{_UNIT})(?:\s*/\s*(?:{_NUMBER})?\s*{_UNIT})*"

_FORMS = """
    tab tabs tablet tablets cap caps capsule capsules caplet pill pills softgel lozenge film coated enteric chewable
    disintegrating dispersible effervescent sprinkles granules powder packet liquid liq solution soln sol suspension
    susp syrup elixir concentrate concentrated drop drops cream ointment oint gel jelly lotion foam paste patch spray
    aerosol inhaler inhalation inhaled inh mdi hfa diskus neb nebs nebulizer nebulized suppository supp enema rinse
    viscous injection injectable inj infusion drip bolus premix vial ampule syringe prefilled pen cartridge bag bottle
    flush lock extended sustained delayed immediate controlled modified prolonged release er xr xl sr cr dr ir ec la
    cd ds ss odt pf oral orally po iv intravenous im intramuscular sc sq subq subcut subcutaneous sl sublingual buccal
    pr rectal vaginal topical transdermal nasal ophthalmic ophth opht otic eye ear daily bid tid qid qd qhs prn
    generic usp nf iso osmotic isotonic hypertonic liqd supps vag
"""
_SALTS = """
    hcl hydrochloride dihydrochloride hbr hydrobromide bromide chloride sodium disodium na sod potassium calcium
    magnesium sulfate sulphate bisulfate phosphate acetate citrate tartrate bitartrate succinate succ maleate fumarate
    oxalate mesylate besylate besilate gluconate lactate hyclate propionate xinafoate tromethamine monohydrate
    trihydrate
"""
_FORM_WORDS, _SALT_WORDS = frozenset(_FORMS.split()), frozenset(_SALTS.split())
# In these the salt is the drug: sodium chloride is not sodium acetate.
_SALT_IS_DRUG = re.compile(
    r"(sodium|na|potassium|calcium|magnesium|ferrous|ferric|iron|zinc|copper|alumini?um|ammonium|barium|silver"
    r"|(di|mono)?m?ethyl)\b"
)
_SHORT_FOR = {"chl": "chloride", "bicarb": "bicarbonate", "vit": "vitamin", "kcl": "potassium chloride"}
_SHORT_FOR |= {"nacl": "sodium chloride", "hctz": "hydrochlorothiazide", "apap": "acetaminophen"}

# Applied in order.
_REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"_|\bp\.f\.?", " "),
        (r"\b(vit(?:amin)?\.? [bdk])[ -]?(\d\d?)\b(?![.,]\d|\s*(?:%|" + _UNIT + "))", r"\1\2"),
        # Numbers that name a drug are glued to their word, out of reach of the rules for strengths.
        (r"\b(omega|factor|type|alfa|alpha|beta|drug|med|medication|rx|compound|item|code)[ #-]*(?=\d)", r"\1#"),
        (r"\b((?:insulin|humulin|humalog|novolin|novolog)\b.*?)\b(\d\d)/(\d\d)\b", r"\1\2to\3"),
        (rf"(?:(?<![\w#])|(?<=[a-z]{{3}})){DOSE}", " "),
        # A bracket holds a brand or a form, unless what precedes it says too little.
        (r"^\s*(insulin|vitamins?|vaccine|syringe|bag)\s*\((.*?)\)", r"\1 \2"),
        (r"\(.*?\)|\[.*?\]", " "),
        (rf"(?<![\w#]){_AMOUNT}(?![\w#])(?!-[a-z])", " "),
        (r"\b(extended|sustained|delayed|immediate|controlled|modified|prolonged|enteric)-", r"\1 "),
    )
)
_WORD = re.compile(r"[\w#=]+(?:(?<=\d)-[a-z]+)?")
_BETWEEN_INGREDIENTS = re.compile(r"\bw/|[/+&;]|\b(?:and|with)\b|(?<=[a-z]{5})\s*-+\s*(?=[a-z]{5})|\s-\s")


class _Rules(NamedTuple):
    rewrites: tuple[tuple[re.Pattern[str], str], ...]
    forms: frozenset[str]
    salts: frozenset[str]


_MORE_FORMS = """
    injector autoinjector metered dry powdered system mucosal pack implant gum shampoo emulsion for ophthalmological
    intranasal inhalant nebuliser nebulised gastro resistant orodispersible soluble sachet sachets ampoule pessary
    intradermal intrathecal intraarticular ivpb piggyback premixed injections patches gelcap caplets troche wafer
    mouthwash intrauterine dispersion liquigel flexpen kwikpen solostar nebule nebules respules mr
"""
_MORE_SALTS = """
    malate tosylate tosilate ditosylate mesilate dimesylate camsylate esylate edisylate napsylate benzoate carbonate
    nitrate diacetate hemifumarate hemitartrate hydrogen dipotassium trisodium hemihydrate dihydrate sesquihydrate
    anhydrous furoate dipropionate valerate acetonide butyrate pamoate embonate decanoate enanthate cypionate palmitate
    stearate ethylsuccinate methylsulfate methylbromide saccharate aspartate meglumine dimeglumine olamine trometamol
    erbumine medoxomil cilexetil etexilate axetil proxetil mofetil zinc diphosphate trifenatate propanediol
"""
# Drugs whose salt is often written metal first.
_AFTER_A_METAL = (
    r"(?:valproate|fusidate|cromogl[iy]cate|cromolyn|nitroprusside|docusate|picosulfate|warfarin|naproxen|phenytoin"
    r"|leucovorin|folinate|clavulanate|canrenoate|losartan|montelukast|mycophenolate"
    r"|\w+(?:statin|prazole|thyroxine|parin|cillin|dronate|fenac|profen|barbital))"
)
_MORE_REWRITES = (
    (r"(?<=\d) ?unts?\b|\bi\.u\.?|\binternational units?\b", " units"),
    (r"(?<=\d) ?(?:micrograms?|milligrams?)\b", " mg"),
    (r"(?<=[lgt])/(?:inh|inhalation|spray|actuation|tab|tablet|vial|min)\b", ""),
    (r"\ba?nda\d{6}\b|\babuse-deterrent\b|\bauto-(?=injector)|\b(?<=metered )dose\b|\bu-?[1-5]00\b", " "),
    (r"\b(?:gastro-resistant|preservative[- ]free|pre-filled|metered-dose)\b", " "),
    (rf"\b(?:sodium|disodium|potassium|calcium|magnesium) (?={_AFTER_A_METAL}\b)", ""),
    (r"\b(?:valproic acid|divalproex|valproate semisodium)\b", "valproate"),
    (r"(dron|fusid|mycophenol|clavulan)ic acid\b", r"\1ate"),
    (rf"\b(alfa|alpha|beta) {DOSE}", r"\1"),
    (r"\binert ingredients\b|\bdrug implant\b", " "),
    (r"(?:^\{|(?<= / ))\d+ \((.*?)\)", r"\1"),  # RxNorm's packs: {21 (...) / 7 (...) }
    (r"\bsulph", "sulf"),
    (r"\bparacetamol\b", "acetaminophen"),
    (r"\bsalbutamol\b", "albuterol"),
    (r"\bfrusemide\b", "furosemide"),
    (r"\bglibenclamide\b", "glyburide"),
    (r"\blignocaine\b", "lidocaine"),
    (r"\b(nor)?adrenaline\b", r"\1epinephrine"),
    (r"\bglyceryl trinitrate\b", "nitroglycerin"),
    (r"\bacetylsalicylic acid\b", "aspirin"),
)
# A saved model knows drugs by the descriptors of its own edition.
_EDITIONS = {
    1: _Rules(_REWRITES, _FORM_WORDS, _SALT_WORDS),
    2: _Rules(
        (*((re.compile(pattern), replacement) for pattern, replacement in _MORE_REWRITES), *_REWRITES),
        _FORM_WORDS | set(_MORE_FORMS.split()),
        _SALT_WORDS | set(_MORE_SALTS.split()),
    ),
}


def ingredients_of(name: str, edition: int) -> str:
    """Lower case, without dose, form, route or salt. A combination lists its ingredients in alphabetical order."""
    rules = _EDITIONS[edition]
    typed = text = " ".join(name.casefold().split())
    for pattern, replacement in rules.rewrites:
        text = pattern.sub(replacement, text)
    found = {_ingredient(part, rules) for part in _BETWEEN_INGREDIENTS.split(text)} - {""}
    reduced = "/".join(sorted(found)) or typed
    # Until nothing changes, so that exported records read back the same.
    return reduced if reduced == typed else ingredients_of(reduced, edition)


def _ingredient(text: str, rules: _Rules) -> str:
    words = [_SHORT_FOR.get(word, word) for word in _WORD.findall(text) if word not in rules.forms]
    if not _SALT_IS_DRUG.match(" ".join(words)):
        words[1:] = [word for word in words[1:] if word not in rules.salts]
    return " ".join(words).replace("#", " ")
