"""Detect enum values that are listed in a description instead of the schema."""

import re

_VALUE = r"""(?:["'`“‘「][^"'`“”‘’「」\n]{1,30}["'`”’」]|[\w+-]{1,30}(?:\.\w{1,9})?)"""
_PARENTHETICAL = r"(?: ?[(（][^()（）\n]{1,60}[)）])?"
_SEPARATOR = r"(?:\s?[,，]?\s?(?:\bor\b|\band\b|或者?|和)\s?|\s?[,，、|/]\s?)"
_VALUE_LIST = re.compile(
    rf"(?<![\w+-]){_VALUE}{_PARENTHETICAL}(?:{_SEPARATOR}{_VALUE}{_PARENTHETICAL}){{1,50}}"
)
_CLOSED_LIST_CUE = re.compile(
    r"(?:\b(?:one of(?: the following| these)?|either|(?:must|can|should|may) be|choose (?:from|between)"
    r"|(?:values|options|choices)(?: are)?)\b|可[选選]值?|取值|只能|必[须須]|支持)"
    r"[是为為有]?[:：]?\s*[\[{(]?",
    re.IGNORECASE,
)
_EXAMPLE_CUE = re.compile(
    r"\be\.?g\b|\b(?:such as|examples?|like|etc|including|separated|format|any)\b|\.\.\.|…|如|等|分隔|格式",
    re.IGNORECASE,
)
_OR = re.compile(r"\bor\b|[或|]")
_LIST_END = re.compile(r"\s*(?:$|[.;,)\]}(。；，）]|之一|中的)")
# "Owner (username or organization)" lists value types, and "from 'a' or 'b'" lists sources of a value.
_TYPE_NAME = re.compile(
    r"\w*(?:name|id|名|号|號)|url|path|number|string|organi[sz]ation|relative|sha", re.IGNORECASE
)
_REFERENCE_CUE = re.compile(r"\b(?:from|with|see|when|if|for|returned by|unless)(?: the)?$", re.IGNORECASE)
_QUOTES = "\"'`“”‘’「」"


def split_sentences(text: str) -> list[str]:
    """Split `text` at sentence and line boundaries."""
    return re.split(r"(?<=[.!?])(?<!e\.g\.)\s+|[。；\n]", text)


def find_enum_values(text: str) -> list[str]:
    """Return the values that `text` lists as the only valid ones. Lists of examples are ignored.

    >>> find_enum_values("Sort order: asc or desc."), find_enum_values("A city, such as 'Oslo' or 'Rome'.")
    (['asc', 'desc'], [])
    """
    for sentence in split_sentences(text):
        if _EXAMPLE_CUE.search(sentence):
            continue
        cue_match = _CLOSED_LIST_CUE.search(sentence)
        remainder = sentence[cue_match.end() :] if cue_match else sentence
        for match in _VALUE_LIST.finditer(remainder):
            list_text = re.sub(_PARENTHETICAL.removesuffix("?"), "", match[0])
            values, prefix = (
                re.split(_SEPARATOR, list_text),
                remainder[max(0, match.start() - 40) : match.start()].rstrip(),
            )
            if all(value[:1] in _QUOTES for value in values):
                is_closed: object = (
                    (cue_match or _OR.search(list_text))
                    and ":" not in list_text
                    and not _REFERENCE_CUE.search(prefix)
                )
            else:
                is_word_list = len(values) > 2 and all(value.isalpha() and value[1:] for value in values)
                is_delimited = prefix.endswith((":", "：", "(", "（")) and (
                    _OR.search(list_text) or is_word_list
                )
                is_introduced = (cue_match and not prefix) or (
                    is_delimited and not any(map(_TYPE_NAME.fullmatch, values))
                )
                is_closed = is_introduced and _LIST_END.match(remainder, match.end())
            if is_closed:
                return [value.strip(_QUOTES) for value in values]
    return []
