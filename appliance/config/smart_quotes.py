"""Replaces the smart quotes that TextEdit inserts as TOML string delimiters, preserving the contents."""

import re

DOUBLE_QUOTES, SINGLE_QUOTES, NO_BREAK_SPACE = '"\u201c\u201d\u201e', "'\u2018\u2019", "\u00a0"
_STRING_END = r"(?=\s*(?:[,\]}=.]|$)|\s+\#)"  # lookahead for what may follow a closing quote
_TOKEN_PATTERN = re.compile(
    rf"""
    \#[^\n]*                                                        # a comment
    | \"\"\"(?:\\.|[^\\])*?\"\"\"+ | \'\'\'.*?\'\'\'+                   # a multi-line string
    | (?:"(?:\\.|[^"\\\n])*" | '[^'\n]*')(?:{_STRING_END}|(?=\#))   # a correctly quoted string
    | [{DOUBLE_QUOTES}](?P<double>[^\n]*?)[{DOUBLE_QUOTES}]{_STRING_END}
    | [{SINGLE_QUOTES}](?P<single>[^\n]*?)[{SINGLE_QUOTES}]{_STRING_END}
    | (?P<space>{NO_BREAK_SPACE})
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


def normalize_quotes(toml: str) -> str:
    """Return `toml` with ASCII string delimiters, and ASCII spaces outside strings and comments."""
    return _TOKEN_PATTERN.sub(_normalize_token, toml)


def _normalize_token(token: re.Match[str]) -> str:
    if token["double"] is not None:
        return f'"{token["double"]}"'
    if token["single"] is not None:
        return f"'{token['single']}'"
    return " " if token["space"] else token[0]
