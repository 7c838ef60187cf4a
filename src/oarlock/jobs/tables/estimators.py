"""Table jobs as scikit-learn's estimators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from oarlock.errors import DataError, OarlockError
from oarlock.extras import install_command
from oarlock.features import Label
from oarlock.features.declared import Feature, Task
from oarlock.graph import Array, Value, from_json, to_json
from oarlock.jobs.tables.job import TableJob
from oarlock.jobs.tables.training import train_table
from oarlock.runtime import Engine, Executor, Scope
from oarlock.train import SavedModel

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise OarlockError(f"the estimators need scikit-learn; run: {install_command('sklearn')}") from error

_LABEL, _WEIGHT = "(y)", "(sample_weight)"


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The parameters are those of TableJob. After `fit`, `model_` is a model that can be saved."""

    def __init__(
        self,
        model: str | Callable[..., Value] = "wide_deep",
        *,
        model_options: Mapping[str, Any] | None = None,
        features: Sequence[Feature] = (),
        validation: float = 0.1,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        embedding_l2: float = TableJob.embedding_l2,
        linear_l2: float = TableJob.linear_l2,
        random_state: int = 0,
        threads: int | None = None,
    ) -> None:
        self.model = model
        self.model_options = model_options
        self.features = features
        self.validation = validation
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.embedding_l2 = embedding_l2
        self.linear_l2 = linear_l2
        self.random_state = random_state
        self.threads = threads

    def _train(self, X: Any, labels: Array, task: Task, sample_weight: Any) -> Self:
        check_consistent_length(X, labels, sample_weight)
        columns = self._columns(X, reset=True) | {_LABEL: labels}
        if sample_weight is not None:
            columns[_WEIGHT] = column_or_1d(np.asarray(sample_weight, np.float64))
        options = self.get_params(deep=False) | {"model_options": self.model_options or {}}
        seed, engine = options.pop("random_state") or 0, Engine(threads=options.pop("threads"))
        weight = _WEIGHT if _WEIGHT in columns else ""
        job = TableJob(columns, Label(_LABEL, task), weight=weight, seed=seed, cache_gb=0, **options)
        self.model_ = train_table(job, engine=engine, progress=False).model
        return self

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.model_.score(self._columns(X, reset=False))["score"].astype(np.float64)

    def _columns(self, X: Any, reset: bool) -> dict[str, Any]:
        """A frame keeps its names and types. An array's columns are x0, x1 and so on."""
        if isinstance(X, pa.Table):
            return dict(zip(X.column_names, X.columns, strict=True))
        if not hasattr(X, "columns"):
            X = check_array(X, dtype=None, ensure_all_finite="allow-nan")
        validate_data(self, X, reset=reset, skip_check_array=True)
        columns = [X[name] for name in X.columns] if hasattr(X, "columns") else list(X.T)
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(len(columns))])
        return dict(zip(names, columns, strict=True))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code does not pickle, and joblib's workers pickle estimators."""
        state = dict(super().__getstate__())
        if model := state.get("model_"):
            weights = {name: model.executor.scope[name] for name in model.program.variables}
            state["model_"] = to_json(model.program), weights, model.schema
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            graph, weights, encoder = state["model_"]
            self.model_ = SavedModel(from_json(graph), Executor(threads=self.threads, scope=Scope(weights)), encoder)


class TableClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A model of the zoo as a scikit-learn classifier. After `fit`, `model_` is the `SavedModel`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Infers features from the columns of `X`, and trains."""
        check_classification_targets(y := column_or_1d(y, warn=True))
        self.classes_, indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise DataError("y has only one class; a classifier needs rows of two classes or more")
        return self._train(X, indices, "binary" if len(self.classes_) == 2 else "multiclass", sample_weight)

    def predict_proba(self, X: Any) -> Array:
        """Each row's chance of each of `classes_`."""
        scores = self._scores(X)
        return np.stack([1 - scores, scores], 1) if scores.ndim == 1 else scores / scores.sum(1, keepdims=True)

    def predict(self, X: Any) -> Array:
        """Each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[likeliest])


class TableRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A model of the zoo as a scikit-learn regressor. After `fit`, `model_` is the `SavedModel`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Infers features from the columns of `X`, and trains."""
        return self._train(X, column_or_1d(y, dtype=np.float64, warn=True), "regression", sample_weight)

    def predict(self, X: Any) -> Array:
        """A number for each row, in the units of `y`."""
        return self._scores(X)
