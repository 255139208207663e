"""Inspects the web UI's camera preview in Chromium."""

NEXT_IMAGE_WIDTH_SCRIPT = """new Promise(resolve => document.addEventListener(
    "load", event => resolve(event.target.naturalWidth), {capture: true, once: true}))"""


def wait_for_preview_width(page):
    """Return the width of the next image, read in its load event: it is 0 while the following one loads."""
    return page.evaluate(NEXT_IMAGE_WIDTH_SCRIPT)
