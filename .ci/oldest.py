"""Tests the oldest version of each dependency that pyproject.toml admits. Run it with the oldest Python admitted.

python .ci/oldest.py [--keep PACKAGE ...] [PYTEST ARGUMENT ...]
"""
