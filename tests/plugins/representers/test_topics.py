from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import ehrflow
from ehrflow_core import NOTES, Context, DataError, Timelines, dense
from ehrflow_core.assemble import assemble
from ehrflow_plugins.notes.repeats import signatures, similarity
from ehrflow_plugins.notes.words import Words
from ehrflow_plugins.representers.topics import Topics, lda
from ehrflow_plugins.simulator.hospital import write_hospital

ROUTINE = " ".join(f"word{number}" for number in range(120))
THEMES = [("asthma", "wheezing", "cough"), ("diabetes", "polyuria", "obesity"), ("stroke", "aphasia", "weakness")]


def day(number):
    return datetime(2020, 1, 1, 12) + timedelta(days=number)


def read(notes, batch=100, **options):
    table = pl.DataFrame([(patient, day(n), day(n), text) for patient, n, text in notes], NOTES, orient="row")
    events, codes = Topics(**options).note_reader().read(table.iter_slices(batch), Context())
    return events.with_columns(name=codes["name"].gather(events["code"]))


def timelines_of(notes, plugin):
    table = pl.DataFrame(
        [(f"{p:04}", day(n), text) for p, n, text in notes], ["patient_id", "time", "text"], orient="row"
    )
    records = assemble(patients=table.select("patient_id").unique(), notes=lambda: iter([table]))
    reader = plugin.note_reader()
    return Timelines.of(records).with_notes(reader.key, *reader.read((b.notes for b in records.notes()), Context()))


def cut(timelines, patients, number=100):
    return timelines.cut(pl.DataFrame({"patient": patients}).with_columns(cutoff=day(number)))


def test_negated_tags_are_dropped_and_family_tags_kept_apart():
    events = read([(0, 0, "Asthma, and again asthma. No fever. Mother had asthma.")])
    assert events.select("name", "value").rows() == [("family history of asthma", 1), ("asthma", 2)]


def test_only_a_near_repeat_of_the_same_patients_previous_note_is_dropped():
    first, again = f"Asthma. {ROUTINE}", f"Asthma. {ROUTINE} Seen again."
    notes = [(0, 0, first), (0, 1, again), (0, 2, "Gout."), (0, 3, first), (1, 0, first)]
    kept = [(0, day(0)), (0, day(2)), (0, day(3)), (1, day(0))]
    assert read(notes).select("patient", "time").rows() == kept
    assert read(notes[::-1], batch=2).equals(read(notes))
    assert len(read(notes, repeat_similarity=1.1)) == 5


def test_notes_at_one_time_are_ordered_by_content():
    notes = [(0, 0, f"Asthma. {ROUTINE}"), (0, 0, f"Gout. {ROUTINE}"), (0, 0, "Fever")]
    assert read(notes).equals(read(notes[::-1]))


def test_signatures_estimate_the_share_of_common_word_pairs():
    texts = [" ".join(f"w{n}" for n in range(start, start + 300)) for start in range(0, 330, 30)]
    pairs = [set(zip(text.split(), text.split()[1:], strict=False)) for text in texts]
    exact = [len(pairs[0] & other) / len(pairs[0] | other) for other in pairs]
    signed = signatures(Words.of(pl.Series(texts)))
    assert similarity(signed, signed[:1]) == pytest.approx(exact, abs=0.15)


@pytest.mark.parametrize(("notes", "message"), [([], "has none"), ([(0, 0, "All well.")], "--topics.lexicon")])
def test_nothing_to_tag_is_an_error(notes, message):
    with pytest.raises(DataError, match=message):
        read(notes)


def test_a_case_is_the_mean_of_its_notes_up_to_the_cutoff():
    plugin = Topics(choose_from=(1, 3))
    notes = [(p, 0, ", ".join(THEMES[p % 3])) for p in range(60)]
    notes += [(0, 1, "diabetes"), (0, 5, "stroke"), (60, 0, "No asthma")]
    timelines = timelines_of(notes, plugin)
    fitted = plugin.fit(cut(timelines, range(1, 60)), Context())
    features = fitted.transform(cut(timelines, [0, 60], 2))
    topics = [tuple(sorted(name.partition(": ")[2].split(", "))) for name in features.names]
    shares = dict(zip(topics, dense(features.matrix)[0], strict=True))
    assert [shares[tuple(sorted(theme))] for theme in THEMES] == pytest.approx([0.5, 0.5, 0], abs=0.02)
    assert not dense(features.matrix)[1].any()
    assert fitted.curves[0].y[1] < fitted.curves[0].y[0]


def test_a_fitted_model_no_longer_needs_the_lexicon_file(tmp_path):
    (path := tmp_path / "terms.csv").write_text("concept,term\nA,alpha\nB,beta\n")
    plugin = Topics(lexicon=path)
    fitted = plugin.fit(
        cut(timelines_of([(p, 0, ("alpha", "beta")[p % 2]) for p in range(10)], plugin), range(10)), Context()
    )
    path.unlink()
    features = fitted.transform(cut(timelines_of([(0, 0, "Beta")], fitted), [0]))
    assert features.names[features.matrix.argmax()].endswith(": B")


def test_topic_shares_equal_a_note_by_note_calculation():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.random((40, 1)), (40, 30)).astype(np.float32) + np.eye(40, 30, dtype=np.float32)
    counts, weights = counts[counts.any(axis=1)], rng.dirichlet(np.full(30, 0.2), 5).T.astype(np.float32) + 1e-6
    for note, found in zip(counts, dense(lda.shares(sparse.csr_array(counts), weights)), strict=True):
        mix = np.ones(5)
        for _ in range(12):
            joint = weights * mix
            mix = note @ (joint / joint.sum(axis=1, keepdims=True)) + 1 / 5
        assert found == pytest.approx((mix - 1 / 5) / note.sum(), abs=0.02)


@pytest.mark.parametrize(("signal", "low", "high"), [("notes", 0.8, 1), ("negated-notes", 0.44, 0.56)])
def test_signal_in_notes_is_found_unless_it_is_negated(tmp_path, signal, low, high):
    write_hospital(tmp_path, layout="warehouse", patients=1200, signal=signal, context=Context())
    result = ehrflow.run(
        tmp_path,
        source="warehouse",
        rep="topics",
        pred="lr",
        top=10,
        last_admission={"folds": 2},
        explain=False,
        progress=False,
    )
    assert low < result.runs[0].results.macro.auc <= high
