"""Split names and prose into words, in scripts with spaces and without."""

import re
import unicodedata

UNSPACED_SCRIPTS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Thai, Lao, kana, Han and Hangul, as regex character ranges. Spaces do not delimit their words."""

_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_TOKEN = re.compile(rf"([{UNSPACED_SCRIPTS}]+)|([^\W_{UNSPACED_SCRIPTS}]+)")
_STOP_WORD_TEXT = """a about am an and any are as at be by can could d do does for from give help how
i in is it like m me my need of on or please provide s some that the this to want what with would you your"""
_STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())


def split_identifier(name: str) -> str:
    """Split a camelCase, snake_case or dotted `name` into space-separated words.

    >>> split_identifier("repos.getPDFReport_v2")
    'repos get PDF Report v2'
    """
    return re.sub(r"[\W_]+", " ", _CAMEL_CASE_BOUNDARY.sub(" ", name)).strip()


def extract_keywords(text: str) -> list[str]:
    """Return the words of `text` without stop words. Scripts without spaces yield character bigrams.

    >>> extract_keywords("What is the weather? 查天气")
    ['weather', '查天', '天气']
    """
    keywords = []
    for unspaced_text, word in _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold()):
        if unspaced_text:
            keywords += [unspaced_text[start : start + 2] for start in range(max(1, len(unspaced_text) - 1))]
        elif word not in _STOP_WORDS:
            keywords.append(word)
    return keywords


def expand_ngrams(word: str) -> list[str]:
    """Return `word` and its character n-grams, which match inflected, misspelled and compound forms.

    >>> expand_ngrams("rates"), expand_ngrams("天气")
    (['rates', ' rat', 'rate', 'ates', 'tes '], ['天气', '天'])
    """
    if re.match(f"[{UNSPACED_SCRIPTS}]", word):
        return [word, word[0]]
    return [word, *(f" {word} "[start : start + 4] for start in range(len(word) - 1))]
