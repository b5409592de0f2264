import shlex

import pytest

from jaxmem.record.privacy import Scrubber
from jaxmem.report.pasting import command_to_paste

FORMS = [
    "OPENAI_KEY=@@",
    "MLFLOW_TRACKING_PASS=@@",
    "PGPASSWORD=@@",
    "HF_TOKEN_READ=@@",
    "AWS_SECRET_ACCESS_KEY=@@",
    "--pwd @@",
    "--db-pass @@",
    "--key=@@",
    "--service_key @@",
    "--env=HF_TOKEN=@@",
    "+logger.apiKey=@@",
    """--options '{"api_key": "@@", "n": 1}'""",
    """--options '{"auth":{"token":"@@"}}'""",
    r"""'{\"password\": \"@@\"}'""",
    "-H 'X-Api-Key: @@'",
    "-H 'Authorization: Basic @@'",
    "'https://host/a?sv=1&sig=@@&b=2'",
    "'https://host/a?key=@@'",
    "'https://host/a?X-Amz-Signature=@@'",
    "https://@@@host/repo.git",
    "postgres://me:@@@host/db",
]


@pytest.mark.parametrize("secret", ["hunterhunter", "Zq81xT0pLm3vKa9Y"])
@pytest.mark.parametrize("form", FORMS)
def test_a_secret_is_masked_in_the_command_and_in_an_error(form, secret):
    argv = shlex.split(form.replace("@@", secret, 1))
    record = {"command": argv, "job": shlex.join(argv), "detail": f"401 for {secret}."}
    assert secret not in str(Scrubber(argv)(record))
    # And where only the job knew it.
    assert secret not in str(Scrubber()([shlex.join(argv), repr(argv)]))


@pytest.mark.parametrize(
    "text",
    [
        "--n_token 4321",
        "--pad_token=</s>",
        "--eos-token <eos> --max_tokens 4096 --tokenizer gpt2",
        "--policy_obs_key privileged_state --rng_key 12345678",
        "--use_auth_token true --forward_pass fused sig=0.5",
        "--token_file data/tokens_2026_01 PAD_TOKEN_ID=50256",
        "key = jax.random.PRNGKey(0)",
        "sorted(rows, key=len)",
        "act(obs, policy_key=keys[0])",
        "KeyError: unknown key: reward",
        "ssh://git@host/repo.git",
    ],
)
def test_what_only_looks_like_a_secret_is_kept(text):
    record = {"command": text.split(), "job": text, "settings": {"pad_token": "</s>"}}
    assert Scrubber(text.split())(record) == record


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("--pwd 12 --seed 12", "--pwd *** --seed 12"),
        ("--password 'two words' x", "--password '***' x"),
        ("{'api_key': 'a', 'n': 'b'}", "{'api_key': '***', 'n': 'b'}"),
        ("https://me:p@ss@host/x", "https://***@host/x"),
        ("bad hf_" + "a" * 20 + ".", "bad ***."),
    ],
)
def test_only_the_secret_goes(text, masked):
    assert Scrubber()(text) == masked
    assert Scrubber(shlex.split(text))(["--seed", "12"]) == ["--seed", "12"]


@pytest.mark.parametrize(
    ("name", "value", "printed"),
    [
        ("WANDB_API_KEY", "opensesame", "opensesame"),
        ("SERVICE_TOKEN", "a/b+c\\d=e", "a%2Fb%2Bc%5Cd%3De"),
        ("SERVICE_TOKEN", "a/b+c\\d=e", "a/b+c\\\\d=e"),
        ("DATABASE_URL", "postgres://me:opensesame@host/db", "opensesame"),
    ],
)
def test_a_secret_variable_is_masked_where_the_job_prints_it(monkeypatch, name, value, printed):
    monkeypatch.setenv(name, value)
    assert Scrubber()(f"ValueError: rejected {printed}!") == "ValueError: rejected ***!"


def test_masking_leaves_a_record_that_opens(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "stopped")
    monkeypatch.setenv("PWD", "workspace")
    record = {"outcome": "stopped", "calls": {"get_secret": 3}, "job": "workspace"}
    assert Scrubber()(record) == record


@pytest.mark.parametrize(
    ("command", "missing"),
    [
        ("python a.py --n 4", None),
        ("python a.py --pwd '***'", "the secret in --pwd '***'"),
        ("""a -v --o '{"key": "***"}'""", """the secret in --o '{"key": "***"}'"""),
        ("env 'HF_TOKEN=***' python a.py", "the secret in 'HF_TOKEN=***'"),
        (
            ".../bin/python a.py '~/data'",
            "the full path of .../bin/python; the full path of ~/data",
        ),
    ],
)
def test_a_masked_command_says_what_to_put_back(command, missing):
    assert [block.text for block in command_to_paste(command)] == [
        command,
        *filter(None, [missing]),
    ]
