import pytest
import torch

import ehrflow
from ehrflow_core import Context
from tests.builders import EFFECT

STUDY = {"grouping": "category", "targets": EFFECT, "progress": False, "explain": False}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
@pytest.mark.parametrize("pipeline", ["sda/lr", "timeline/multitask"])
def test_a_gpu_agrees_with_the_cpu_in_quality(records, pipeline):
    cpu, gpu = (ehrflow.run(records, pipelines=[pipeline], device=device, **STUDY) for device in ("cpu", "cuda"))
    assert gpu.best.results.macro.auc == pytest.approx(cpu.best.results.macro.auc, abs=0.04)


def test_auto_means_the_cpu_even_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [Context(device=device).torch_device() for device in ("auto", "cuda")] == ["cpu", "cuda"]


def test_cuda_without_a_gpu_is_refused_before_any_data_is_read(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ehrflow.OptionError, match="--device cpu"):
        ehrflow.run("no-such-folder", source="mimic", device="cuda")
