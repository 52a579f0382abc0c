"""Text for a notebook's HTML."""

import html


def escaped(text: str, longest: int) -> str:
    text = text if len(text) <= longest else text[:longest] + "…"
    # Notebooks typeset what lies between two dollar signs, unless a tag parts them.
    return html.escape(text.encode(errors="backslashreplace").decode()).replace("$", "<span>$</span>")
