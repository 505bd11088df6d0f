from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import tagging_quality as quality
from ehrflow_core import Context
from ehrflow_plugins.notes.builtin_lexicon import builtin_lexicon
from ehrflow_plugins.notes.lexicon import Lexicon
from ehrflow_plugins.notes.tagger import Tagger

TERMS = [
    *["fever", "cough", "rash", "pain", "chest pain", "asthma", "diabetes", "stroke", "pneumonia"],
    *["migraine without aura", "Ménière's disease", "E. coli", "non-Hodgkin lymphoma", "type 2 diabetes"],
    *["change in vision", "smoke", "mi"],
]
TAGGER = Tagger(Lexicon.of(pl.DataFrame({"concept": TERMS, "term": TERMS})))
SIGNS = {"present": "+", "negated": "-", "family": "~", "possible": "?", "other-person": "@"}
WRAPPED = "On direct questioning this morning the patient again denies any recent fever, new"


def read(texts, tagger=TAGGER):
    found = [[] for _ in texts]
    for row, concept, status in tagger.tag(pl.Series(texts, dtype=pl.String), Context()).iter_rows():
        found[row].append(SIGNS[status] + tagger.lexicon.concepts[concept])
    return [" ".join(tags) for tags in found]


EXAMPLES = {
    "words": [
        ("CHEST   Pain after a crash; feverish", "+chest pain"),
        ("chest\npain, chest. Pain", "+chest pain +pain"),
        ("menieres? Meniere\N{RIGHT SINGLE QUOTATION MARK}s disease", "+Ménière's disease"),
        ("No e. coli or fever", "-E. coli -fever"),
        ("Type-2 diabetes/asthma", "+type 2 diabetes +asthma"),
        ("Migraine without aura, asthma, non Hodgkin lymphoma", "+migraine without aura +asthma +non-Hodgkin lymphoma"),
        ("İİİ 😀 no fever", "-fever"),
    ],
    "cues before": [
        ("Denies fever, cough or rash.", "-fever -cough -rash"),
        ("Denies fever, chills, sweats, nausea, weight loss, trouble sleeping, itching, or rash", "-fever -rash"),
        ("She doesn't have asthma.", "-asthma"),
        ("ROS: negative for fever; positive for cough.", "-fever +cough"),
        ("Does not smoke. No reports of fever.", "-smoke -fever"),
        ("No focal opacity on either of the two frontal views to suggest pneumonia.", "-pneumonia"),
        ("Skin: negative rash", "-rash"),
        ("(-) fever, (+) cough", "-fever +cough"),
        ("No temperature above 38.5 or cough", "-cough"),
        ("No signs, e.g. fever", "-fever"),
    ],
    "cues after": [
        ("Pneumonia was ruled out.", "-pneumonia"),
        ("Has asthma, pneumonia is unlikely.", "+asthma -pneumonia"),
        ("Fever, cough and rash were absent.", "-fever -cough -rash"),
        ("Now pain free.", "-pain"),
        ("Fever: no\nCough: yes\nRash: none", "-fever +cough -rash"),
        ("Chest pain: no radiation", "+chest pain"),
    ],
    "false cues": [
        ("No increase in pain.", "+pain"),
        ("No significant change in her cough.", "+cough"),
        ("No fever, no increase in pain; denies worsening of cough.", "-fever +pain +cough"),
        ("No change in vision or fever.", "-change in vision -fever"),
        ("Not only fever but cough.", "+fever +cough"),
        ("Pneumonia cannot be ruled out.", "?pneumonia"),
        ("Admitted to rule out stroke.", "?stroke"),
        ("Gram negative pneumonia", "+pneumonia"),
        ("Home once the fever has resolved.", "+fever"),
        ("He did not take his inhaler for asthma.", "+asthma"),
    ],
    "scope": [
        ("No fever but a cough.", "-fever +cough"),
        ("No fever. Cough.", "-fever +cough"),
        ("No fever, has a cough", "-fever +cough"),
        ("No fever, cough persists", "-fever +cough"),
        ("No fever\nCough for two days", "-fever +cough"),
        ("Denies\nfever,\ncough", "-fever -cough"),
        (f"{WRAPPED}\ncough or rash.", "-fever -cough -rash"),
        (f"{WRAPPED}\nLungs: cough", "-fever +cough"),
        ("- no fever\r\n- cough", "-fever +cough"),
        ("Diabetes (no insulin), asthma", "+diabetes +asthma"),
        ("No pain (at rest) or fever", "-pain -fever"),
        ("No pain with walking, cough or fever", "-pain -cough -fever"),
        ("no ride home today social work team looking into other transport options cough", "+cough"),
    ],
    "family": [
        ("Mother had diabetes and a stroke. Asthma since May.", "~diabetes ~stroke +asthma"),
        ("Family history of stroke.", "~stroke"),
        ("The patient's father died of a stroke.", "~stroke"),
        ("Diabetes and asthma in his maternal aunt.", "~diabetes ~asthma"),
        ("Diabetes runs in the family.", "~diabetes"),
        ("Cough. Stroke (father)", "+cough ~stroke"),
        ("No family history of stroke.", "-stroke"),
        ("Mother reports fever.", "+fever"),
        ("Brought by her son with chest pain.", "+chest pain"),
        ("Lives with his daughter and has asthma.", "+asthma"),
        ("Her sister has asthma but she has diabetes.", "~asthma +diabetes"),
    ],
    "sections": [
        ("FAMILY HISTORY:\n\nDiabetes. Stroke.\nASSESSMENT:\nAsthma", "~diabetes ~stroke +asthma"),
        ("Family History\nDiabetes\nMother: stroke\nAsthma: yes\nLungs: cough", "~diabetes ~stroke ~asthma +cough"),
        ("FH: diabetes. PMH: asthma.", "~diabetes +asthma"),
        ("Family history: diabetes\n\nCough today", "~diabetes +cough"),
        ("Family history: Mother is well. She has asthma. The patient has a cough.", "~asthma +cough"),
        ("Denies:\n- fever\n- cough\nReports:\n- rash", "-fever -cough +rash"),
        ("Denies: fever. Cough since May.", "-fever +cough"),
    ],
}
CASES = [
    pytest.param(*example, id=f"{kind} {n}") for kind, group in EXAMPLES.items() for n, example in enumerate(group)
]


@pytest.mark.parametrize(("text", "tags"), CASES)
def test_rule(text, tags):
    assert read([text]) == [tags]


def test_notes_as_clinicians_write_them():
    lines = Path(__file__).with_name("sentences.txt").read_text(encoding="utf-8").splitlines()
    labelled = [line.split(" =>") for line in lines if line and not line.startswith("#")]
    texts = [text.replace("\\n", "\n").replace("\\t", "\t") for text, _ in labelled]
    found = read(texts, Tagger(builtin_lexicon()))
    assert [(text, tags) for (text, right), tags in zip(labelled, found, strict=True) if tags != right.strip()] == []


PIECES = [*TERMS[:6], "no", "denies", "mother", "family history", "resolved", "or", "but", "chest", "a", *".,:()\n\n¶-"]
PIECES += ["mi", "in", "\t", "yes", "if", "possible", "wife", "has", "who", "[ ]", "[x]", "vs", "risk", "2", *"?|+"]
NOTES = st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join)


@given(st.lists(NOTES | st.none() | st.text(max_size=20), max_size=8))
def test_a_note_is_tagged_the_same_whatever_comes_with_it(texts):
    assert read(texts) == [read([text])[0] for text in texts]


@given(st.lists(NOTES, max_size=8))
def test_capitals_throughout_change_nothing(texts):
    assert read([text.upper() for text in texts]) == read(texts)


@given(st.lists(st.sampled_from(["chest", "pain", "fever", "type", "2", "diabetes", "painful"]), max_size=30))
def test_matches_are_the_longest_from_the_left(words):
    expected, start = [], 0
    while start < len(words):
        size = next((n for n in (3, 2, 1) if " ".join(words[start : start + n]) in TERMS), 0)
        expected += ["+" + " ".join(words[start : start + size])] * bool(size)
        start += size or 1
    assert read([" ".join(words)]) == [" ".join(expected)]


def test_negation_ends_in_a_long_note_without_punctuation():
    found = TAGGER.tag(
        pl.Series(["", "no fever " + "walks to the shop then home with cough " * 40_000, "rash"]), Context()
    )
    assert dict(found["status"].value_counts().iter_rows()) == {"negated": 1, "present": 40_001}
    assert found["row"][-1] == 2


def test_the_built_in_lexicon_knows_everyday_and_rare_names():
    text = "HTN, diabetes and CHF. Chest pain, headaches, anaemia. Polymyalgia rheumatica. All was as it can be."
    assert read([text], Tagger(builtin_lexicon())) == [
        "+hypertension +diabetes +heart failure +chest pain +headache +anemia +polymyalgia rheumatica"
    ]


def test_negation_agrees_with_the_negex_labels(samples):
    sentences = quality.negex_sentences(samples)
    found = quality.found_negated(sentences, quality.negex_tags(sentences, pooled=True))
    assert quality.Agreement.of(sentences["negated"].to_numpy(), found).f1 >= 0.98


def test_family_tags_agree_with_section_headers(samples):
    agreement = quality.family_agreement(quality.mts_sections(samples), builtin_lexicon())
    assert agreement.precision > 0.9
    assert agreement.recall > 0.55
