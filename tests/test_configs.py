"""Configs that other tools wrote, and values that only look like text."""

import ast
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import pytest
import yaml
from ml_collections import config_dict

import jaxmem
from jaxmem.job.config import Config, dump_config, read_config
from jaxmem.job.signature import checked
from jaxmem.job.values import parse_assignments
from jaxmem.job.words import BRAX_SWITCHES


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a.yaml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def linked(change=lambda reference: reference):
    config = config_dict.create(num_envs=64)
    config.batch_size = change(config.get_ref("num_envs"))
    return yaml.dump(config)


BOTH = {"batch_size": 64, "num_envs": 64}
CASES = [
    ("a: no\nb: Off\nc: YES\nd: on", {"a": False, "b": False, "c": True, "d": True}),
    ("a: None\nb: NONE\nc: null", {"a": None, "b": "NONE", "c": None}),
    ("a: (512, 256)\nb: (8,)\nc: ()", {"a": [512, 256], "b": [8], "c": []}),
    ("a: (draft)\nb: (3)\nc: (1, f(2))", {"a": "(draft)", "b": "(3)", "c": "(1, f(2))"}),
    ("a: 'no'\nb: \"None\"\nc: '(1, 2)'", {"a": "no", "b": "None", "c": "(1, 2)"}),
    ("on: [no, None]\nb: {no: off}", {"on": [False, None], "b": {"no": False}}),
    ("run_evals: 'no'\nvision: 0", {"run_evals": False, "vision": False}),
    ("format: 1\nsettings: {run_evals: no, a: off}", {"run_evals": False, "a": "off"}),
    ("_wandb: {value: {}}\nbatch_size: {desc: null, value: 64}\nnum_envs: {value: 64}", BOTH),
    ("wandb_version: 1\nppo:\n  value: {batch_size: 64, num_envs: 64}", BOTH),
    ("num_envs: {value: 64}", {"num_envs": 64}),
    ("a: 1\nweights: {value: 0.5}", {"a": 1, "weights": {"value": 0.5}}),
    ("batch_size: ${num_envs}\nnum_envs: 64", BOTH),
    ("ppo:\n  _target_: a.train\n  batch_size: ${ppo.num_envs}\n  num_envs: 64", BOTH),
    ("defaults: [_self_]\nhydra: {dir: '${now:%H}'}\nppo:\n  batch_size: ${.num_envs}\n  num_envs: 64", BOTH),
    ("a: [1, no]\nb: ${a}\nc: ${b[1]}", {"a": [1, False], "b": [1, False], "c": False}),
    ("a: 3\nb: run-${a}\nc: \\${a}", {"a": 3, "b": "run-3", "c": "${a}"}),
    ("format: 1\nsettings:\n  a: ${b}", {"a": "${b}"}),
    pytest.param(linked(), BOTH, id="ml_collections"),
]  # fmt: skip


@pytest.mark.parametrize(("text", "settings"), CASES)
def test_a_config_gives_the_values_that_were_meant(saved, text, settings):
    found = jaxmem.load_config(saved(text)).settings
    assert yaml.safe_dump(found) == yaml.safe_dump(settings)  # the same types, and plain ones


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"a": "None", "run_evals": "no", "network_factory": {"b": "(8, 4)"}}'),
        ("a.toml", 'a = "None"\nrun_evals = "False"\nnetwork_factory.b = "(8, 4)"'),
    ],
)
def test_formats_that_quote_all_text(saved, name, text):
    config = jaxmem.load_config(saved(text, name))
    assert (config.settings, config.network) == ({"a": None, "run_evals": False}, {"b": [8, 4]})


def test_set_reads_the_same_spellings():
    assert parse_assignments(["a=(8, 4)", "b=[None, no]"], "--set") == {
        "a": [8, 4],
        "b": [None, False],
    }


DOUBLING = "a0: xx\n" + "".join(f"a{i + 1}: ${{a{i}}}${{a{i}}}\n" for i in range(60))
SHARING = "a0: 1\n" + "".join(f"a{i + 1}: ['${{a{i}}}', '${{a{i}}}']\n" for i in range(60))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a: 1\nb:\n  c: ${env.n}", r"`b.c` refers to `\${env.n}`, which is not in this file"),
        ("a: ${oc.env:HOME}", "`a` .* needs Hydra"),
        ("a: ${b.${c}}", "`a` .* needs Hydra"),
        ("a: ${b}\nb: ${a}", "`a` refers to itself"),
        ("a: ???", "`a` .* missing value"),
        ("defaults:\n- env: ant\na: 1", "`defaults` .* `env`"),
        ("a: {value: 1}\nb: {desc: null}", "`b` .* no `value`"),
        ("method: grid\nparameters: {a: {values: [1, 2]}}", "sweep"),
        (
            "activation: !!python/name:jax.nn.relu ''",
            "`activation` is the Python object jax.nn.relu",
        ),
        pytest.param(
            linked(lambda reference: reference * 2), "`batch_size` .* computed", id="lazy"
        ),
        pytest.param(DOUBLING, "larger than", id="doubling"),
        pytest.param(SHARING, "more than", id="sharing"),
    ],
)
def test_a_value_that_cannot_be_given_names_its_key_and_the_cause(saved, text, said):
    with pytest.raises(jaxmem.BadInput, match=said):
        jaxmem.load_config(saved(text))


def test_a_parameter_that_wants_text_gets_the_word(saved):
    def train(flag: bool, mode: str, level: Literal["on", "off"], path: str | None): ...

    config, words = read_config(saved("flag: no\nmode: no\nlevel: off\npath: None"))
    given = checked(train, config.settings, "setting", words)
    assert given == {"flag": False, "mode": "no", "level": "off", "path": None}


def test_text_in_a_safe_yaml_stays_text(saved):
    texts = {"a": "no", "b": "None", "c": "(1, 2)", "d": "${a}"}
    config = Config(texts, texts, network=texts, job="sh -c 'echo ${HOME}'")
    assert jaxmem.load_config(saved(dump_config(config))) == config


def test_every_switch_of_braxs_is_known():
    agents = Path(find_spec("brax").origin).parent / "training/agents"
    files = [
        agents / agent / f"{name}.py" for agent in ("ppo", "sac") for name in ("train", "networks")
    ]
    switches = {
        argument.arg
        for file in files
        for node in ast.parse(file.read_text()).body
        if getattr(node, "name", "") in ("train", "make_ppo_networks", "make_sac_networks")
        for argument in node.args.args
        if argument.annotation and ast.unparse(argument.annotation) == "bool"
    }
    assert "normalize_observations" in switches
    assert switches <= BRAX_SWITCHES


@pytest.mark.jax
def test_the_trainer_gets_what_load_config_gives(cli, saved):
    path = saved("a: no\nb: None\nc: (8, 4)\nd: ${c}\nmode: off")
    source = """
        import json, jaxmem
        def train(environment=None, mode: str = "on", **settings):
            json.dump({**settings, "mode": mode}, open("got.json", "w"))
        job = jaxmem.Job(lambda: object(), trainer=train)
    """
    cli.script(source, "own.py")
    assert cli("run own.py:job --config a.yaml").status == 0
    got = json.loads((cli.folder / "got.json").read_text())
    assert got == {**jaxmem.load_config(path).settings, "mode": "off"}
