"""JSON with comments and trailing commas, as editors accept in their configuration files."""

import re

_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*(?s:.*?)\*/|(/\*(?s:.*))")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")
_SERVER_SECTION = re.compile(r'"(?:mcpServers|servers|context_servers)"\s*:\s*[{/]')


def is_editor_config(text: str, suffix: str) -> bool:
    """Return whether `text` is a JSONC file or, whatever its name, a JSON object that lists MCP servers."""
    if suffix == ".jsonc":
        return True
    return bool(re.match(r'\s*(/[/*]|\{\s*["/])', text) and _SERVER_SECTION.search(text))


def convert_jsonc(text: str) -> str:
    """Replace comments and trailing commas with spaces, which keeps every line and column number.

    >>> convert_jsonc('["//", /**/ 1,]')
    '["//",      1 ]'
    """

    def blank_match(match: re.Match[str]) -> str:
        # A group matches a string or an unterminated comment, which the JSON parser then reports.
        return match[0] if match.lastindex else re.sub(r"[^\n]", " ", match[0])

    return _TRAILING_COMMA.sub(blank_match, _COMMENT.sub(blank_match, text))
