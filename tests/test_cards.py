"""`check` and `probe` on several cards, over a fake measurer."""

from functools import partial
from unittest.mock import Mock

import pytest
from fake_measurer import FakeJob

from jaxmem.commands.axes import Bounds
from jaxmem.commands.cards import on_each_card
from jaxmem.commands.check import check
from jaxmem.commands.probe import probe
from jaxmem.core.errors import BadInput
from jaxmem.core.estimate import RESIDENT, Peak
from jaxmem.core.gap import unplanned
from jaxmem.core.sizes import MIB
from jaxmem.job.options import Choices, Options
from jaxmem.job.target import Target
from jaxmem.machine import versions
from jaxmem.record.store import open_record
from jaxmem.report.as_json import as_json
from jaxmem.report.documents import document


@pytest.fixture(autouse=True)
def _no_packages(monkeypatch):
    monkeypatch.setattr(versions, "installed", dict)


class OnCards(FakeJob):
    """Each env takes 1 MiB of the pool. `tried` lists the cards."""

    def __call__(self, options, device, log):
        self.tried.append(device.card)
        measurer = super().__call__(options, device, log)
        on_the_host = measurer.estimate

        def estimate(size):
            evidence = on_the_host(size)
            found = evidence.estimate
            found.card = device.card
            found.pool = Peak({RESIDENT: found.settings["num_envs"] * MIB}, "training")
            return evidence

        measurer.estimate = estimate
        return measurer


def compare(kind, cards, out, envs=1024, **job):
    fake = OnCards(can_try=False, **job)
    settings = {"num_envs": envs, "batch_size": envs}
    options = Options(Target("module", "job"), Choices(settings), out=out, device=cards)
    options.host_memory, options.budget_flags = "900GiB", ["--device", cards]
    commands = {
        "check": partial(check, measurer=fake),
        "probe": lambda own, to: probe(own, None, Bounds(), to, fake),
    }
    return on_each_card(kind, options, Mock(), commands[kind]).record, fake


def test_check_names_the_smallest_card_that_fits(tmp_path):
    record, fake = compare("check", "h100, t4,rtx4090,h100-80", tmp_path, envs=12_288)
    result = as_json(record, None)
    assert result["cards"] == [
        {"device": name, "verdict": "too-large" if name == "T4" else "fits", "safe": None}
        for name in ("H100", "T4", "RTX 4090", "H100")
    ]
    assert fake.tried == ["H100", "T4", "RTX 4090"]
    assert (result["verdict"], record.budget.device.card) == ("fits", "RTX 4090")
    text = document(open_record(tmp_path), None, "md")
    assert "Smallest card that fits: RTX 4090" in text
    assert "| T4 | 14.6 GiB | 12.0 GiB | 10.9 GiB | too large |" in text
    own = open_record(tmp_path / "t4").record
    assert own.verdict == "too-large"
    assert "--device t4 --set" in own.next_command


def test_probe_gives_each_card_its_own_size_and_config(tmp_path):
    record, _ = compare("probe", "rtx4090,t4", tmp_path)
    for card, folder in zip(as_json(record, None)["cards"], ("rtx-4090", "t4"), strict=True):
        alone, _ = compare("probe", folder, tmp_path / "alone" / folder)
        assert card["safe"] == as_json(alone, None)["safe"]
        envs = card["safe"]["settings"]["num_envs"]
        assert f"num_envs: {envs}" in (tmp_path / folder / "safe.yaml").read_text()
    assert (record.chosen, record.safe) == ("T4", record.answers[1].safe)


@pytest.mark.parametrize(
    ("envs", "verdict"), [(2**17, "too-large"), (2**14 - 2**12, "unknown"), (1024, "unknown")]
)
def test_no_card_fits_while_a_gap_is_open(tmp_path, envs, verdict):
    gaps = (unplanned("callback", "host", "host callbacks"),)
    record, _ = compare("check", "t4,h100", tmp_path, envs, plan_gaps=gaps)
    assert record.verdict == verdict
    assert "Smallest" not in document(open_record(tmp_path), None, "md")


def test_a_wrong_name_is_found_before_any_work(tmp_path):
    with pytest.raises(BadInput, match="h1000"):
        compare("check", "t4,h1000", tmp_path / "r")
    assert not (tmp_path / "r").exists()
