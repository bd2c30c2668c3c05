"""Classify a description by English and Chinese keyword patterns."""

import re
from functools import lru_cache

from reachlab.core.tool import Tool
from reachlab.search.terms import UNSPACED_SCRIPTS, extract_keywords, split_identifier

PLACEHOLDER = "*"
"""Replaces every generic noun, so that "information" and "content" are the same term."""


def _compile_cue(english: str, chinese: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{english})\b|{chinese}", re.IGNORECASE | re.ASCII)


_TAKES = _compile_cue(
    r"takes?|accepts?|given|requir\w+|expects?|parameters?|arguments?|args|inputs?|pass|providing|specif\w+"
    r"|by|using",
    "参数|參數|输入|輸入|传入|傳入|根据|根據|按|给定|給定|指定|接受|接收|通过|通過",
)
_RETURNS = _compile_cue(
    r"return\w*|outputs?|respon(?:se|ds?)|results?|yields?|gives?|produces?|provides|reports|answers",
    "返回|回傳|傳回|输出|輸出|结果|結果|得到|给出|响应",
)
_WHEN = _compile_cue(
    r"use (?:this|it|to|for|when|if|only)|when(?:ever)?|if the user|call (?:this|it)|before|prefer\w*"
    r"|(?:useful|best|ideal|perfect|good|used|suitable|suited|intended|designed) (?:for|to|if)|can be used",
    "[当當].{1,40}[时時]|[时時](?:使用|调用|調用|用)|[适適][用合]|用[于於来來]|[场場]景|如果用[户戶]",
)
_LIMITS = _compile_cue(
    r"not|no|never|cannot|\w+n['’]t|only|instead|except|unless|without|limit\w*|at most|up to|maximum|must"
    r"|exclud\w+|unsupported",
    "不[能可会會支要适適包含提用得是]|无法|無法|[仅僅只勿]|最多|限|除[了非]|[请請改]用|必[须須]",
)
_VERBS = {
    "get": _compile_cue(
        r"gets?|fetch(?:es)?|retrieves?|reads?|shows?|look(?:s? ?ups?)|obtains?|downloads?|checks?",
        "获取|獲取|取得|查询|查詢|查看|读取|讀取",
    ),
    "list": _compile_cue("lists?|listing", "列出"),
    "search": _compile_cue("search(?:es)?|finds?|query|queries", "搜索|搜尋|查找|检索|檢索"),
    "add": _compile_cue("adds?|creates?|inserts?|makes?", "添加|创建|創建|新增|新建|建立"),
    "change": _compile_cue("updates?|edits?|sets?|modif(?:y|ies)|changes?", "更新|修改|设置|設置|编辑|編輯"),
    "remove": _compile_cue("deletes?|removes?|cancels?", "删除|刪除|移除|取消"),
    "send": _compile_cue("sends?|posts?|submits?", "发送|發送|提交"),
    "handle": _compile_cue("handles?|process(?:es)?|manages?|deals?|works?", "处理|處理|管理|操作"),
}
_ANY_VERB = re.compile("|".join(f"(?P<{kind}>{cue.pattern})" for kind, cue in _VERBS.items()), re.I | re.A)
_GENERIC_NOUNS = _compile_cue(
    r"data|info|information|contents?|details?|items?|things?|stuff|something|values?|results?"
    r"|resources?|conditions?|readings?|operations?|inputs?|outputs?|todo|tbd",
    "数据|數據|信息|資訊|资料|資料|内容|內容|详情|詳情|情况|情況|东西|東西|事情|结果|結果",
)
_STOP_WORDS = _compile_cue(
    r"tools?|functions?|api|endpoint|helper|utility|various|relevant|related|specifi(?:c|ed)|given|current"
    r"|new|existing|all|use[ds]?|useful|allows?|returns?|its|their|which|will",
    "工具|函数|函數|接口|相关|相關|一[个個些条條]|当前|當前|指定|用[于於来來]|返回|[的了和与與或把将將该該此]",
)
_PREFIX_LENGTH = 40
# Stop words of other Latin-script languages.
_FOREIGN_WORD_LIST = """der das und für eine einen einer mit von zu ein le les des une un pour du et dans
de la el los las una para del por en y il della di che uma um da
het een voor van och att för yang untuk dan bir için ve"""
_FOREIGN_WORDS = frozenset(_FOREIGN_WORD_LIST.split())
_ENGLISH_WORDS = frozenset({"the", "a", "an", "of", "for", "to", "and", "with", "from", "this", "by", "or"})


def is_supported_language(text: str) -> bool:
    """Return whether `text` is in English or Chinese, the languages that the patterns cover.

    >>> texts = "Get a rate.", "查询汇率", "Liefert den Kurs für eine Währung."
    >>> tuple(map(is_supported_language, texts))
    (True, True, False)
    """
    if re.search("[\u3040-\u30ff]", text):  # Japanese, which shares characters with Chinese.
        return False
    text_words = re.findall(r"[^\W\d_]+", re.sub("[\u3400-\u9fff]", " the ", text.casefold()))
    foreign_count = sum(word in _FOREIGN_WORDS or not word.isascii() for word in text_words)
    return foreign_count <= sum(word in _ENGLISH_WORDS for word in text_words)


def classify_action(text: str) -> str | None:
    """Return the class of the leading verb in `text`, such as `get`, `list` or `add`."""
    verb = _ANY_VERB.search(text[:_PREFIX_LENGTH])
    return verb.lastgroup if verb else None


@lru_cache(5_000)
def extract_terms(text: str) -> tuple[str, ...]:
    """Return the stemmed terms of `text`, with verb synonyms and generic nouns normalized.

    >>> extract_terms("Fetches data about cities"), extract_terms("获取天气信息")
    (('get', '*', 'city'), ('get', '*', '天气'))
    """
    verbs = [str(verb.lastgroup) for verb in _ANY_VERB.finditer(text)]
    remainder, noun_count = _GENERIC_NOUNS.subn(" ", _ANY_VERB.sub(" ", text))
    return (
        *verbs,
        *[PLACEHOLDER] * noun_count,
        *map(_stem_word, extract_keywords(_STOP_WORDS.sub(" ", remainder))),
    )


def is_vague(tool: Tool) -> bool:
    """Return whether the description has too few specific terms. Undescribed parameter names don't count."""
    undescribed_names = {
        _stem_word(name) for name, schema in tool.parameters.items() if not _is_described(schema)
    }
    specific_terms = set(extract_terms(tool.description)) - {PLACEHOLDER, *_VERBS} - undescribed_names
    # Character bigrams overlap, so each counts as less than one word.
    term_count = sum(2 / 3 if re.match(f"[{UNSPACED_SCRIPTS}]", word) else 1 for word in specific_terms)
    return term_count < (3 if classify_action(tool.description) == "handle" else 2)


def get_topic_coverage(tool: Tool) -> dict[str, bool]:
    """Return, for `takes`, `returns`, `when` and `limits`, whether `tool` covers that topic."""
    text, stems = tool.description, set(extract_terms(tool.description))
    parameter_coverage = (
        _is_described(schema) or stems & set(extract_terms(split_identifier(name)))
        for name, schema in tool.parameters.items()
    )
    # "Get a movie's reviews" implies the return value, and "Get a movie's details" does not.
    is_result_implied = (
        classify_action(text) in ("get", "list")
        and not _GENERIC_NOUNS.search(text[:_PREFIX_LENGTH])
        and not is_vague(tool)
    )
    enumeration_match = re.search(r"[:：(（][^.。]{0,80}[,，、]|\b(?:including|such as)\b|包括|包含", text)
    return {
        "takes": not tool.parameters or any(parameter_coverage) or bool(_TAKES.search(text)),
        "returns": bool(
            tool.output_schema or is_result_implied or enumeration_match or _RETURNS.search(text)
        ),
        "when": bool(_WHEN.search(text)),
        "limits": bool(_LIMITS.search(text)),
    }


def _is_described(schema: object) -> bool:
    return isinstance(schema, dict) and bool(schema.get("description"))


def _stem_word(word: str) -> str:
    return re.sub(r"(?<=\w{3})(?:(?<!s)s|(?<=[sxh])es)$", "", re.sub(r"(?<=\w\w)ies$", "y", word))
