"""Checks of your own properties, and of races, bad reducers, endless loops and repeated effects.

They are plain functions, for any test runner. Those for properties and reducers need Hypothesis.
"""

from surestep.testing._determinism import (
    DeterminismReport,
    acheck_determinism,
    check_determinism,
)
from surestep.testing._properties.check import PropertyReport, check_properties
from surestep.testing._properties.story import Story
from surestep.testing._recovery import RecoveryReport, acheck_recovery, check_recovery
from surestep.testing._reducers import CheckedKeys, check_reducer, check_reducers
from surestep.testing._static import Finding, Findings, check_graph

__all__ = [
    "CheckedKeys",
    "DeterminismReport",
    "Finding",
    "Findings",
    "PropertyReport",
    "RecoveryReport",
    "Story",
    "acheck_determinism",
    "acheck_recovery",
    "check_determinism",
    "check_graph",
    "check_properties",
    "check_recovery",
    "check_reducer",
    "check_reducers",
]
