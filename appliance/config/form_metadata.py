"""The annotation that makes a setting editable in the web UI, which builds its form from these."""

from typing import Any

from msgspec import Meta


def make_form_metadata(title: str, help_text: str = "") -> Any:
    """Return the `Annotated` metadata of a form field. `help_text` is the schema's `advice`."""
    return Meta(title=title, extra_json_schema={"advice": help_text})
