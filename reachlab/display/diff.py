"""A word-level diff of two texts."""

import re
from difflib import SequenceMatcher

from markupsafe import Markup

from reachlab.core.unicode_escape import escape_invisible

# In scripts without spaces, each character is one word.
_WORD = re.compile(r"(?:[^\W\u2e80-\ud7af]+|.)\s*", re.DOTALL)
_MAX_EXACT_DIFF_WORDS = 1000


def render_word_diff(old: str, new: str) -> Markup:
    """Render `new` as HTML, with words removed from `old` in `<del>` and added words in `<ins>`.

    >>> print(render_word_diff("Get the rate.", "Get the <fx> rate."))
    Get the <ins>&lt;fx&gt; </ins>rate.
    """
    old_words, new_words = _WORD.findall(escape_invisible(old)), _WORD.findall(escape_invisible(new))
    # Without `autojunk`, matching takes cubic time, which is acceptable only for short texts.
    use_autojunk = len(old_words) + len(new_words) > _MAX_EXACT_DIFF_WORDS
    matcher = SequenceMatcher(
        None, [*map(str.strip, old_words)], [*map(str.strip, new_words)], autojunk=use_autojunk
    )
    fragments = []
    for opcode, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        removed, added = "".join(old_words[old_start:old_end]), "".join(new_words[new_start:new_end])
        if opcode == "equal":
            fragments.append(added)
        else:
            edits = (("del", removed), ("ins", added))
            fragments += [Markup("<{0}>{1}</{0}>").format(tag, text) for tag, text in edits if text]
    return Markup().join(fragments)
