"""medspaCy's side of tagging.py, run in its own environment: its default pipeline, with literal target rules."""

import json
import sys
import time
from pathlib import Path

import medspacy
from loguru import logger
from medspacy.ner import TargetRule

logger.remove()  # The sentence splitter logs every token, which would slow it unfairly.
job = json.loads(Path(sys.argv[1]).read_text())
pipeline = medspacy.load()
pipeline.get_pipe("medspacy_target_matcher").add([TargetRule(term, term) for term in job["terms"]])
# It does not match a term across a run of spaces.
texts = [" ".join(text.split()) for text in job["texts"]]

wall, cpu = time.perf_counter(), time.process_time()
tags = [
    (row, entity.label_, "negated" if entity._.is_negated else "family" if entity._.is_family else "present")
    for row, document in enumerate(pipeline.pipe(texts))
    for entity in document.ents
]
print(json.dumps({"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "tags": tags}))
