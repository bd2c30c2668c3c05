"""The one rule that identifies a credential by its name, or by its position in a URL."""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from urllib.parse import unquote

MIN_INFERRED_SECRET_LENGTH = 8
"""The minimum length at which an inferred credential is redacted. A shorter one would match by chance."""

AUTH_SCHEME = re.compile(r"^(Bearer|Basic|Token) +", re.IGNORECASE)

_MAX_NAME_LENGTH = 128
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CREDENTIAL = re.compile(
    r"(?P<prefix>.*?)(?P<noun>passw(?:or)?d|passphrase|passcode|secret|token|key)s?"
    r"|pass|pat|auth|authorization|credentials?|cookies?"
)
_FINAL_WORD_ONLY = re.compile(r"pwd|pw|pin|t?otp|jwt|bearer|cvv|cvc|creds")
_NEUTRAL_SUFFIX = re.compile(r"value|string|data|base|pem|hash|confirm(ation)?|new|old")
# Qualifiers that determine what kind of key or token it is, as in `api_key`, `sort_key` and `page_token`.
_CREDENTIAL_QUALIFIER = re.compile(
    r"api|access|secret|private|priv|o?auth|refresh|session|bearer|id|security|signing|encryption|master"
    r"|licen[sc]e|ssh|subscription|csrf|xsrf"
)
_OTHER_QUALIFIER = {
    "key": re.compile(
        r"sort|order|group|primary|foreign|partition|range|cache|object|idempotency|project|issue|space"
        r"|public|page|next|row|shard|routing|dedup"
    ),
    "token": re.compile(
        r"page|paging|pagination|next|prev(ious)?|continuation|continue|cursor|sync|resume|idempotency"
        r"|max|bos|eos|pad|unk|stop"
    ),
}
# The last word of `TOKEN_FILE` or `password_policy` names a property of the credential.
_PROPERTY = re.compile(
    r"file|path|dir|ur[il]|name|id|type|sock|host|user(name)?|method|mode|header|endpoint|domain|region"
    r"|provider|scope|prefix|format|enabled|limit|ttl|timeout|at|expiry|expires|count|length|status|policy"
    r"|hint|address|symbol|arn|version|fingerprint|required"
)
_SETTING_VALUE = re.compile(
    r"true|false|none|null|basic|bearer|oauth2?|enabled|disabled|required", re.IGNORECASE
)
_GENERATED_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.-]{12,}(?<!\.[a-z]{3})(?<!\.[a-z]{4})")
_URL_CREDENTIAL = re.compile(r"://[^/:@\s]*:([^/\s]+)@|[?&]([\w-]+)=([^&\s]+)")


class Confidence(IntEnum):
    """How strongly a name indicates a credential."""

    NONE = 0
    POSSIBLE = 1
    """`stripe_key`, `key_points`: in data, only a value that looks generated is a credential."""
    LIKELY = 2
    """`token`, `auth`: in data, any value but a short word such as `ETH`."""
    CERTAIN = 3


@lru_cache(maxsize=4096)
def classify_name(name: str) -> Confidence:
    """Classify the name of an argument, a result field, a variable, a header or a URL parameter."""
    words = [word.lower() for word in _WORD.findall(name[-_MAX_NAME_LENGTH:])]
    if not words or _PROPERTY.fullmatch(words[-1]) or name == "PWD":
        return Confidence.NONE
    while len(words) > 1 and _NEUTRAL_SUFFIX.fullmatch(words[-1]):
        words.pop()
    if _FINAL_WORD_ONLY.fullmatch(words[-1]):
        return Confidence.LIKELY
    *earlier_confidences, last_confidence = map(_classify_word, words, ["", *words], strict=False)
    return last_confidence or min(max(earlier_confidences, default=last_confidence), Confidence.POSSIBLE)


def _classify_word(word: str, previous_word: str) -> Confidence:
    if not (match := _CREDENTIAL.fullmatch(word)):
        return Confidence.NONE
    noun, qualifier = match["noun"], match["prefix"] or previous_word
    if noun not in _OTHER_QUALIFIER:
        return Confidence.CERTAIN if noun else Confidence.LIKELY
    if _CREDENTIAL_QUALIFIER.fullmatch(qualifier):
        return Confidence.CERTAIN
    if word.endswith("s") or _OTHER_QUALIFIER[noun].fullmatch(qualifier):
        return Confidence.NONE
    return Confidence.LIKELY if noun == "token" else Confidence.POSSIBLE


def is_credential_name(name: str) -> bool:
    """Whether a variable, header or option with this name holds a credential.

    >>> [is_credential_name(name) for name in ("X-Api-Key", "GITHUB_TOKEN", "KEY_FILE", "sortKey")]
    [True, True, False, False]
    """
    return classify_name(name) is not Confidence.NONE


def classify_field(name: str, value: str, *, in_credential: bool = False) -> Confidence:
    """`classify_name` for an argument or a result field, or `NONE` if `value` is ordinary data.

    `in_credential` is for the members of an object such as `credentials`.

    >>> [classify_field("token", value).name for value in ("ETH", "a81f-77c0")]
    ['NONE', 'LIKELY']
    """
    confidence = classify_name(name)
    if in_credential and not _PROPERTY.fullmatch(name.lower()):
        confidence = max(confidence, Confidence.POSSIBLE)
    elif name.lower() == "key":  # The key of a key-value store.
        return Confidence.NONE
    if not confidence or not value or _SETTING_VALUE.fullmatch(value):
        return Confidence.NONE
    if confidence is Confidence.POSSIBLE:
        is_data = not _GENERATED_VALUE.fullmatch(value)
    elif confidence is Confidence.LIKELY:
        is_short_word = len(value) < 4 or (
            len(value) < MIN_INFERRED_SECRET_LENGTH and not re.search(r"\d", value)
        )
        is_data = is_short_word or (name == "pwd" and value.startswith("/"))
    else:
        is_data = False
    return Confidence.NONE if is_data else confidence


def find_credentials(text: str, name: str = "") -> Iterator[str]:
    """Yield `text` if `name` is a credential name, and each password or key in a URL within `text`.

    >>> list(find_credentials("postgresql://me:open%20sesame@db/shop?sslmode=verify-full"))
    ['open%20sesame', 'open sesame']
    >>> list(find_credentials("Bearer 0123456789", "Authorization"))
    ['0123456789']
    """
    if (
        name
        and is_credential_name(name)
        and not _SETTING_VALUE.fullmatch(value := AUTH_SCHEME.sub("", text.strip()))
    ):
        yield value
    for match in _URL_CREDENTIAL.finditer(text) if "@" in text or "=" in text else ():
        if (match[1] or is_credential_name(match[2])) and not _SETTING_VALUE.fullmatch(
            value := match[1] or match[3]
        ):
            yield from (value, unquote(value))


def find_url_credentials(url: str) -> Iterator[tuple[int, int]]:
    """The span of each credential in a URL that is an argument or a result field."""
    for match in _URL_CREDENTIAL.finditer(url):
        if match[1]:
            yield match.span(1)
        elif classify_field(match[2], match[3], in_credential=is_credential_name(match[2])):
            yield match.span(3)


def is_ordinary_word(value: str) -> bool:
    """Whether an inferred secret may also occur as a word or an identifier, such as `postgres`."""
    return re.fullmatch(r"[A-Za-z][a-z_ -]{,14}", value) is not None
