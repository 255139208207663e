"""The standard expression labels, the two reserved states that have no score, and their emoticons."""

LABELS = ("neutral", "happy", "surprise", "sad", "anger", "disgust", "fear", "contempt")
NEUTRAL, HAPPY = LABELS[:2]
UNSURE = "unsure"
ABSENT = "absent"
JOINERS = "\u200c\u200d"  # invisible, but part of the spelling in Persian, Indic scripts and emoji

EMOTICONS = dict(zip(LABELS, (":|", ":)", ":O", ":(", ">:(", ":S", "D:", ":/"), strict=True)) | {
    "wink": ";)",
    UNSURE: "",
    ABSENT: "",
}


def get_emoticon(label: str) -> str:
    """Return the emoticon of `label`, or for a user-defined label a shortcode such as `:yawn:`."""
    return EMOTICONS.get(label, f":{label}:")
