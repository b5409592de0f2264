"""Find secrets in text, by the name before them or by their own form."""

import re
from collections.abc import Iterator

# A name is judged by its last word, or by how that word ends, as in PGPASSWORD.
_ALWAYS = re.compile(
    r"(?:passw(?:or)?d|passphrase|secret|credentials?|authorization|cookie|webhook"
    r"|(?:api|access|private|secret|license|account)_?key(?:_id)?|(?:^|_)(?:pwd|pw))(?:_?\d+)?$"
)
_MAYBE = re.compile(r"(?:token|(?:^|_)(?:key|pass|auth|sig|signature|pat))(?:_?\d+)?$")
_ANYWHERE = re.compile(r"passw(?:or)?d|secret|api_?key|(?:^|_)(?:token|key)_")  # HF_TOKEN_READ
_ABOUT = re.compile(r"_(?:file|path|dir|name|type|url|id|ids|len|length|limit|count)$")
# What those words mean in a training script.
_ORDINARY = re.compile(
    r"(?:^|_)(?:(?:n|num|max|min|per|pad|eos|bos|eot|unk|sep|cls|mask|start|end|stop|special|first"
    r"|last|next|image|class|placeholder|padding|modifier|instance|obs|observation|state|action|reward"
    r"|metric|loss|label|text|input|output|target|data|split|sort|cache|param|params|rng|prng|random|seed"
    r"|init|reset|step|dropout|forward|backward|low|high|band|single|multi|two|log|public)"
    r"_(?:token|key|pass|sig))$"
)
_NO_SECRET = re.compile(r"(?i)\**|true|false|yes|no|none|null|-?\d{1,4}|-?\d*\.\d+|\d+e-?\d+")
_GENERATED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=%-]{16,}")

# The value is only looked at, so that `--env=API_KEY=...` is searched again from the second name.
_NAMED = re.compile(
    r"""(?<![\w.-])(?:(?P<name>[\w.-]{1,80})(?P<between>\\*["']?\]? ?(?:=(?!=)|:(?!//)) ?)"""
    r"""|(?P<flag>--?[A-Za-z][\w.-]{0,80})(?:["'], | +)(?!["']?-))"""
    r"""(?=(?P<quote>\\*["'])?(?:(?i:Bearer|Basic|Token) )?"""
    r"""(?P<value>(?(quote)(?:(?!(?P=quote))(?:\\.|[^\n])){1,1000}|[^\s"'&]+)))"""
)
_BY_FORM = re.compile(
    r"(?<=://)(?!git@)[^/\s?#\"']+(?=@)|(?<=Bearer )[\w.~+/=-]+"
    r"|\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|sk_live_|xox[abprs]-|AKIA|AIza|ya29\.|wandb_v1_|pypi-Ag)[\w-]{12,}"
    r"|\bASIA[A-Z0-9]{16}\b|\b[0-9a-f]{40}\b|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|(?<=hooks\.slack\.com/services/)[\w/]+|(?<=/api/webhooks/)[\w/-]+"
    r"|(?<=PRIVATE KEY-----)(?:\s|\\n)[\w\s+/=\\]+"
)


def is_secret(name: str, value: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]+", "_", name).lower()
    if _ALWAYS.search(words):
        return value.isdigit() or not _NO_SECRET.fullmatch(value)
    if _NO_SECRET.fullmatch(value) or _ABOUT.search(words):
        return False
    if not _MAYBE.search(words):
        return bool(_ANYWHERE.search(words) and (name.isupper() or _GENERATED.fullmatch(value)))
    return not _ORDINARY.search(words) or bool(_GENERATED.fullmatch(value))


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the secrets are. They may overlap."""
    for match in _NAMED.finditer(text):
        name, value = match["name"] or match["flag"], match["value"]
        if not match["quote"]:
            value = value.rstrip(",;)}]")
        if is_secret(name, value) and not _is_code_or_prose(match, value):
            yield match.start("value"), match.start("value") + len(value)
    yield from (match.span() for match in _BY_FORM.finditer(text))


def _is_code_or_prose(match: re.Match[str], value: str) -> bool:
    """`key, sub = split(key)` and `key=len` in a traceback, or `unknown key: obs`."""
    name, between = match["name"], match["between"]
    if not name or name.startswith("-") or _GENERATED.fullmatch(value):
        return False
    if match.string.endswith(("?", "&"), 0, match.start()):
        return False
    if not match["quote"] and (between.startswith(" =") or re.match(r"[a-z_][\w.]*[(\[]", value)):
        return True
    is_sentence = between == ": " and name in ("token", "pass", "auth", "signature")
    return is_sentence or name in ("key", "sig")
