"""Every teacher as values of one structure, so that a rule compiles once for all of them."""

import json
import math
from pathlib import Path

import pytest
from scanned import ALPHAS, TABLE, error_at

from jaxreplica import Status, preset, solve
from jaxreplica.models import PRESETS

PLAIN = {"label_noise": 0.0, "teacher_threshold": 0.0, "teacher_wedge": 0.0, "selection_threshold": 0.0}
TEACHERS = {
    "plain": {},
    "noisy": {"label_noise": 0.1},
    "threshold": {"teacher_threshold": 0.5},
    "wedge": {"teacher_wedge": 0.4},
    "wide wedge": {"teacher_wedge": 1.8},
    "easy questions": {"selection_threshold": 0.5},
    "all": {"label_noise": 0.05, "teacher_threshold": -0.3, "teacher_wedge": 0.2, "selection_threshold": 0.4},
}
# The presets for real labels take none of these teachers. They and the online rules have tests of their own.
RULES = {
    name: (name, {}) for name, one in PRESETS.items() if not {"output_noise", "learning_rate"} & {*one.parameters}
} | {
    "gibbs": ("gibbs", {"temperature": 0.0}),
    "wedge student": ("gibbs", {"temperature": 0.0, "wedge": 0.4}),
    "annealed": ("annealed", {"temperature": 0.0, "wedge": 0.0}),
}
# The rules that refuse some teachers by their keywords, and so cannot share the one structure.
CHOOSY = {
    "bayes": {"teacher_threshold": "threshold", "teacher_wedge": "wedge", "selection_threshold": "selected"},
    "optimal": {"teacher_threshold": "threshold", "teacher_wedge": "wedge", "selection_threshold": "selected"},
    "hebb-queries": {"selection_threshold": "selection_threshold"},
    "committee-queries": {name: name for name in PLAIN},
}
REFERENCE = json.loads((Path(__file__).parents[1] / "theory/reference/variations.json").read_text())
OVERLAPS = json.loads(TABLE.read_text())


def rules_with_slow(*quick):
    """Every rule. Those that are not quick need a long compilation, and are marked slow."""
    return [pytest.param(rule, marks=() if rule in quick else pytest.mark.slow) for rule in RULES]


def model(rule, **parameters):
    name, own = RULES[rule]
    teacher = {key: value for key, value in PLAIN.items() if key not in CHOOSY.get(rule, ())}
    if "wedge" in parameters:
        teacher["teacher_wedge"] = parameters["wedge"]
    return preset(name, **teacher | own | parameters)


def check_reference(case):
    rule = "wedge student" if "wedge" in case["parameters"] else "gibbs"
    build = preset if "teacher_weights" in case["parameters"] else model  # that one shares no structure
    found = solve(build(rule, **case["parameters"]), case["alpha"])
    assert found.converged
    for field, expected in case["expect"].items():
        absolute = 1e-6 if field == "replicon" else 1e-11
        assert math.isclose(getattr(found, field), expected, rel_tol=case["rtol"], abs_tol=absolute), field


def check_combination(rule, teacher, **weights):
    """The combination has the overlap of a scan, or says that no student exists, or is refused with its reason."""
    reasons = [reason for key, reason in CHOOSY.get(rule, {}).items() if key in TEACHERS[teacher]]
    if weights and "weights" not in PRESETS[RULES[rule][0]].parameters:
        reasons.append("weights")
    if weights and rule == "hebb":
        reasons.append("never freeze")
    if reasons:
        with pytest.raises(ValueError, match="|".join(reasons)):
            model(rule, **TEACHERS[teacher], **weights)
        return
    # Queries, and Ising weights under a loss other than a count, are not scanned. They have tests of their own.
    scanned = "queries" not in rule and (not weights or rule in ("gibbs", "wedge student", "annealed"))
    for index, alpha in enumerate(ALPHAS):
        found = solve(model(rule, **TEACHERS[teacher], **weights), alpha)
        overlap = float(found.teacher_overlap)
        expected = OVERLAPS[f"{weights.get('weights', 'spherical')}, {rule}, {teacher}"][index] if scanned else overlap
        assert found.status == (Status.NO_SUCH_STUDENT if expected is None else Status.CONVERGED), alpha
        if expected is None:
            continue
        assert overlap == pytest.approx(expected, abs=2e-4), alpha
        error = error_at(overlap, TEACHERS[teacher], RULES[rule][1].get("wedge", 0.0))
        assert found.generalization_error == pytest.approx(error, abs=2e-4), alpha
        flip = TEACHERS[teacher].get("label_noise", 0.0)
        assert found.prediction_error == pytest.approx(
            flip + (1 - 2 * flip) * float(found.generalization_error), abs=1e-9
        )
