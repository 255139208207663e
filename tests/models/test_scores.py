import json

from tests.system.scores.__main__ import SCORES_PATH, compute_checksums


def test_committed_scores_match_checksums_of_bundled_weights():
    """New weights need `make scores ARGS=--write`, so that a regression appears in the same commit."""
    scores = json.loads(SCORES_PATH.read_text())
    assert {name: scores[f"weights.{name}"] for name in compute_checksums()} == compute_checksums()
