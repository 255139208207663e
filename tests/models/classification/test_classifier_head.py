import numpy as np
import pytest

from emosense.models.classification.classifier_head import Hyperparameters, fit_float_head, fit_head
from emosense.models.classification.optimization import (
    assign_folds,
    compute_array_softmax,
    compute_thresholds,
)


def make_gaussian_clusters(sample_count, label_count=5, feature_count=40, sigma=20, seed=0):
    """Return int8 features and label indices. `seed` changes the noise, but not the cluster means."""
    means = np.random.default_rng(0).normal(0, 10, (label_count, feature_count))
    y_true = np.arange(sample_count) % label_count
    noise = np.random.default_rng(seed).normal(0, sigma, (sample_count, feature_count))
    return np.clip(means[y_true] + noise, -127, 127).astype(np.int8), y_true


def test_quantized_head_agrees_with_float_head():
    float_head = fit_float_head(*make_gaussian_clusters(2000, sigma=35), Hyperparameters())
    features, _ = make_gaussian_clusters(2000, sigma=35, seed=1)
    quantized = float_head.quantize_weights()
    scores = np.array([quantized.predict_scores(row) for row in features])
    assert all(quantized.arrays[name].dtype.kind == "i" for name in ("projection", "svm", "bias"))
    assert (scores.argmax(1) == float_head.compute_logits(features).argmax(1)).mean() >= 0.99
    assert np.allclose(scores, compute_array_softmax(quantized.compute_logits(features)))


def test_scores_are_calibrated_and_thresholds_reach_target_precision():
    head = fit_head(*make_gaussian_clusters(3000, sigma=45), Hyperparameters(precision=0.85))
    features, y_true = make_gaussian_clusters(4000, sigma=45, seed=1)
    scores = compute_array_softmax(head.compute_logits(features))
    y_pred, top_scores = scores.argmax(1), scores.max(1)
    is_confident = top_scores >= np.array(head.thresholds)[y_pred]
    assert top_scores.mean() == pytest.approx((y_pred == y_true).mean(), abs=0.03)
    assert 0.2 < is_confident.mean() < 0.9
    assert (y_pred == y_true)[is_confident].mean() == pytest.approx(0.85, abs=0.04)


def test_balance_raises_recall_of_rare_label():
    features, y_true = make_gaussian_clusters(3000, sigma=45)
    train_mask = (y_true > 0) | (np.arange(3000) < 100)
    test_features, test_labels = make_gaussian_clusters(1000, sigma=45, seed=1)

    def compute_recall(balance):
        head = fit_head(features[train_mask], y_true[train_mask], Hyperparameters(balance))
        return (head.compute_logits(test_features[test_labels == 0]).argmax(1) == 0).mean()

    assert compute_recall(1.0) > compute_recall(0.0) + 0.2


def test_fits_one_sample_per_label():
    features, y_true = make_gaussian_clusters(5)
    head = fit_head(features, y_true, Hyperparameters())
    assert head.compute_logits(features).argmax(1).tolist() == y_true.tolist()


def test_head_stores_refit_data():
    refit_data = fit_head(*make_gaussian_clusters(500), Hyperparameters(), exemplars_per_label=30).refit_data
    assert np.bincount(refit_data.labels).tolist() == [30] * 5
    assert refit_data.held_out.sum() == 50
    assert np.diag(refit_data.scatter).mean() == pytest.approx(400, rel=0.1)


def test_each_group_is_assigned_to_one_fold():
    group_ids = np.arange(100) % 13
    folds = assign_folds(np.arange(100) % 3, group_ids, np.random.default_rng(0))
    assert set(folds) == {0, 1, 2, 3}
    assert all(len(set(folds[group_ids == group_id])) == 1 for group_id in range(13))


def test_label_with_precision_below_half_is_disabled():
    scores = np.tile([[0.99, 0.01], [0.02, 0.98]], (20, 1))
    y_true = np.array([0, 0] * 15 + [0, 1] * 5)
    enabled_threshold, disabled_threshold = compute_thresholds(scores, y_true, 0.8)
    assert enabled_threshold <= 0.99 < 1 < disabled_threshold
