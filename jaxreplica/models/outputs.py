"""A student's output: the sign of its field, or the reversed wedge of a given width."""

from jaxtyping import Array

INTERCEPT = "learnt_intercept"
PROBE_OVERLAP = "probe_overlap"
CLASS_ERRORS = ("positive_class_error", "negative_class_error")


def wedge_of(part: object) -> Array | None:
    """The width of a rule's reversed wedge, or None for a plain student."""
    return getattr(part, "wedge", None)


def output_edges(wedge: Array | None) -> list[Array | float]:
    """The fields at which the output changes sign."""
    return [0.0] if wedge is None else [-wedge, 0.0, wedge]


def misses(stability: Array, wedge: Array | None) -> Array:
    """Whether the output differs from the label. The output is odd, so Δ = y λ decides; an edge counts as right."""
    return stability < 0 if wedge is None else (stability < -wedge) | ((stability > 0) & (stability < wedge))
