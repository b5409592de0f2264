"""A fix is planned before it is offered; and the report shows the lines that hold the peak."""

import json
import shutil
from dataclasses import replace

import pytest
from fake_measurer import FakeJob, FakeMeasurer

from jaxmem.commands.check import check
from jaxmem.core.errors import BadInput
from jaxmem.core.program import ENV_NETWORKS, Attribution, Buffer
from jaxmem.core.sizes import GIB, MIB
from jaxmem.job.options import Options
from jaxmem.job.target import Target
from jaxmem.report.progress import Progress

TRAIN = """
    import functools, sys, jax, jax.numpy as jnp, numpy as np
    UNRELATED = "not for the record"
    @jax.jit
    def update(state, x):
        return jax.tree.map(lambda table: table + x, state)
    state = {"a": jnp.zeros((10**5, 1000))}  # </td><script>x</script> api_key="hunter2hunter2"
    history = [np.ones(2**20, np.uint8) for _ in range(40)]
    for i in range(3):
        new = update(state, 1.0)
        if sys.argv[1:]:
            state["a"].shape, np.asarray(state["a"])
        state = new
    scale = jax.jit(lambda x, rate: x * rate, static_argnums=1)
    for i in range(5):
        scale(1.0, i)
"""


@pytest.fixture(scope="module")
def checked(shared_cli):
    return shared_cli("check --json --host-memory 800MiB --out r", shared_cli.script(TRAIN))


@pytest.mark.jax
def test_donation_is_proven(checked):
    first = checked.json["findings"][0]
    assert (checked.status, first["code"], first["source"]) == (3, "copied-state", "train.py:10")
    proof = first["proof"]
    assert proof["before_bytes"] == checked.json["points"][0]["host_peak_bytes"]
    assert proof["before_bytes"] - proof["after_bytes"] == pytest.approx(4e8, rel=0.15)


@pytest.mark.jax
def test_a_static_argument_that_changes_is_named(checked):
    found = checked.findings["recompilation"]
    assert (found["source"], found["proof"]) == ("train.py:16", None)
    assert "static argument rate went from 3 to 4" in found["message"]


@pytest.mark.jax
def test_an_argument_that_is_used_again_is_not_offered_for_donation(cli):
    result = cli("check --json --host-memory 800MiB", cli.script(TRAIN), "again")
    assert (result.status, result.json["error"]) == (3, None)
    assert "copied-state" not in result.findings
    assert result.json["findings"][0]["code"] == "largest-buffers"


def test_the_record_keeps_only_the_lines_that_hold_memory(checked, shared_cli):
    stored = (checked.folder / "r/record.json").read_text()
    places = {line["place"] for line in json.loads(stored)["lines"]}
    assert {"train.py:6", "train.py:8"} <= places <= {f"train.py:{n}" for n in (6, 7, 8, 10)}
    assert "hunter2" not in stored
    assert "not for the record" not in stored
    page = shared_cli("report r --out -").out
    assert "table + x, state)" in page
    assert "<script" not in page


@pytest.mark.browser
def test_the_call_stack_opens_and_closes(checked, shared_cli):
    from playwright.sync_api import sync_playwright

    shared_cli("report r --out page.html")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 375, "height": 700})
        page.goto((checked.folder / "page.html").as_uri())
        inner = page.locator("summary", has_text="train.py:6")
        assert inner.is_visible()
        page.locator("summary", has_text="calls update").click()
        assert not inner.is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


class EnvWithANetwork(FakeMeasurer):
    saved = 0  # by chunks; None if they cannot be applied

    def estimate(self, size):
        if self.options.choices.chunk and self.saved is None:
            raise BadInput("Warp")
        evidence = super().estimate(size)
        estimate, layer = evidence.estimate, Buffer(GIB, [1024, 9], "f32", ENV_NETWORKS, "Conv_0")
        estimate.programs[0].attribution = Attribution({}, [replace(layer, source="env.py:3")])
        if self.options.choices.chunk:
            estimate.host.terms["resident arrays"] = 2 * GIB - self.saved
        return evidence


@pytest.mark.parametrize(("saved", "offered"), [(900 * MIB, True), (MIB, False), (None, False)])
def test_chunks_are_offered_only_if_they_help(saved, offered, monkeypatch):
    def measurer(*given):
        return EnvWithANetwork(FakeJob(), *given)

    monkeypatch.setattr(EnvWithANetwork, "saved", saved)

    typed = ["jaxmem", "check", "--out", "r", "--", "python", "my env.py"]
    options = Options(Target("scenario", "job"), device="cpu", keeps_record=False, command=typed)
    with Progress() as progress:
        record = check(options, progress, measurer).record
    found = next(it for it in record.findings if it.code == "per-env-activations")
    assert ("--chunk" in found.fix, bool(found.proof), len(record.points)) == (offered, offered, 1)
    if offered:
        assert (found.proof.before_bytes, found.proof.after_bytes) == (3 * GIB, 3 * GIB - saved)
        assert record.fix_commands[found.code] == "jaxmem check --chunk 64 -- python 'my env.py'"
