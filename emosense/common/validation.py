"""Validates settings and options key by key, so that an error names the key, the value and the constraint."""

import json
import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec import Struct, inspect

from emosense.common.errors import UsageError

# Webhook URLs are included because the URL is often the only authentication.
SECRET_KEYS = ("password", "webhook", "release_webhook", "headers", "body", "release_body")
REDACTED = "(hidden)"
MAX_QUOTED_INPUT_LENGTH = 200


@cache
def get_field_types(section: type[Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(section)}


def is_section(field_type: Any) -> bool:
    return isinstance(field_type, type) and issubclass(field_type, Struct)


def is_string_type(field_type: Any) -> bool:
    return (get_args(field_type)[0] if get_origin(field_type) is Annotated else field_type) is str


def format_toml(value: Any) -> str:
    """Return `value` as an inline TOML value."""
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{format_toml(key)} = {format_toml(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def may_contain_credentials(text: str) -> bool:
    """Return whether `text` resembles a URL, including one that is malformed or has no scheme."""
    return bool(re.search(r"(?i)://|\b(rtsps?|https?):|:.*@", text[:10_000]))


def redact_input(text: str) -> str:
    """Return `text` truncated for an error message, or REDACTED if it may contain credentials."""
    return REDACTED if may_contain_credentials(text) else text[:MAX_QUOTED_INPUT_LENGTH]


def get_field_type(section: type[Struct], key: str, prefix: str = "", noun: str = "setting") -> Any:
    """Return the type of `key` in `section`, or raise UsageError with suggestions.

    The error calls it "unknown `noun`", and puts `prefix` (such as "camera.") before the key.
    """
    field_types = get_field_types(section)
    if key in field_types:
        return field_types[key]
    subsection_matches = [
        f"{name}.{key}"
        for name, field_type in field_types.items()
        if is_section(field_type) and key in get_field_types(field_type)
    ]
    suggestions = subsection_matches or [
        prefix + name for name in get_close_matches(key.lower(), field_types, 1)
    ]
    advice = (
        f"did you mean {' or '.join(suggestions)}?" if suggestions else f"allowed: {', '.join(field_types)}"
    )
    name = redact_input(prefix + key)
    raise UsageError(f"unknown {noun} {name}; {advice}", setting_keys=[name])


def validate_table(
    table: Mapping[str, Any], section: type[Struct], prefix: str = "", noun: str = "setting"
) -> None:
    """Raise UsageError for the first key or value in `table` that `section` does not allow.

    `prefix` and `noun` are as for `get_field_type`.
    """
    for key, value in table.items():
        field_type, name = get_field_type(section, key, prefix, noun), prefix + key
        item_type = get_args(field_type)[0] if get_origin(field_type) is tuple else None
        if is_section(field_type):
            if not isinstance(value, dict):
                message = f"{name} is a section: write [{name}], and its keys below it"
                raise UsageError(message, setting_keys=[name])
            validate_table(value, field_type, f"{name}.")
        elif item_type and is_section(item_type):
            if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
                message = f"{name} is a list of sections: write [[{name}]] above each"
                raise UsageError(message, setting_keys=[name])
            for item_number, item in enumerate(value, 1):
                validate_table(item, item_type, f"{name}[{item_number}].")
        else:
            _validate_value(name, value, field_type, is_secret=key in SECRET_KEYS)


def validate_form_value(name: str, value: Any, field_type: Any, is_secret: bool) -> None:
    """Raise UsageError unless `field_type` allows `value`, in the syntax of the web UI's form, not TOML."""
    if not _is_allowed(value, field_type):
        shown_value = REDACTED if is_secret else redact_input(_format_form_value(value))
        allowed_values = _describe_form_type(inspect.type_info(field_type))
        raise UsageError(f"{name}: {shown_value} is not allowed; use {allowed_values}", setting_keys=[name])


def _is_allowed(value: Any, field_type: Any) -> bool:
    try:
        msgspec.convert(value, field_type, strict=False)
    except (msgspec.ValidationError, UnicodeError):
        return False
    return True


def _format_form_value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} = {item}" for key, item in value.items())
    return (", ".join(map(str, value)) if isinstance(value, list) else str(value)) or "an empty value"


def _describe_form_type(type_info: inspect.Type) -> str:
    match type_info:
        case inspect.Metadata(type=inspect.TupleType() | inspect.DictType() as inner_type):
            return _describe_form_type(inner_type)
        case inspect.TupleType(item_types=item_types):
            return f"{len(item_types)} values separated by commas, each {_describe_form_type(item_types[0])}"
        case inspect.DictType():
            return (
                f"name = value, separated by commas, each value {_describe_form_type(type_info.value_type)}"
            )
    return _describe_type(type_info).replace(" in quotes", "").replace('""', "nothing").replace('"', "")


def _validate_value(name: str, value: Any, field_type: Any, is_secret: bool) -> None:
    if not _is_allowed(value, field_type):
        quoted_value = REDACTED if is_secret else redact_input(format_toml(value))
        allowed_values = _describe_type(inspect.type_info(field_type))
        message = f"{name} = {quoted_value} is not allowed; use {allowed_values}"
        raise UsageError(message, setting_keys=[name])


def _describe_type(type_info: inspect.Type) -> str:
    """Return the values that `type_info` allows, as a phrase."""
    match type_info:
        case inspect.Metadata(extra_json_schema={"description": description}):
            return str(description)
        case inspect.Metadata():
            return _describe_type(type_info.type)
        case inspect.LiteralType():
            return "one of " + ", ".join(map(format_toml, type_info.values))
        case inspect.BoolType():
            return "true or false"
        case inspect.IntType() | inspect.FloatType():
            bounds = {
                "from": type_info.ge,
                "above": type_info.gt,
                "up to": type_info.le,
                "below": type_info.lt,
            }
            noun = "a whole number" if isinstance(type_info, inspect.IntType) else "a number"
            return " ".join(
                [noun, *(f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None)]
            )
        case inspect.StrType():
            constraints = {
                "not empty": type_info.min_length,
                f"at most {type_info.max_length} characters": type_info.max_length,
                f"matching {type_info.pattern}": type_info.pattern,
            }
            return ", ".join(["text in quotes", *(phrase for phrase, value in constraints.items() if value)])
        case inspect.TupleType():
            item_types = type_info.item_types
            return f"a list of {len(item_types)} in [ ], each {_describe_type(item_types[0])}"
        case inspect.VarTupleType():
            return f"a list in [ ], each item {_describe_type(type_info.item_type)}"
        case inspect.DictType():
            return f"a table {{ name = value }}, each value {_describe_type(type_info.value_type)}"
    raise TypeError(f"unsupported type_info: {type_info}")
