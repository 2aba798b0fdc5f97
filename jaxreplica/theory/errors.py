"""Errors on fresh examples."""

from jaxtyping import Array

from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Features, Quadrature, gaussian_average
from jaxreplica.theory.base import Observables


def miss_rate(teacher: AbstractTeacher, cosine: Array, sine: Array, quadrature: Quadrature) -> Array:
    """Σ_y ∫Dt Z*(y; Rt, 1 − R²) θ(−yt): how often a student with overlap R misses this teacher's label."""
    if (closed_form := teacher.sign_student_error(cosine, sine)) is not None:
        return closed_form
    features = teacher.aligned_features(sine**2).scaled(cosine).join(Features(support=(-float("inf"), 0.0)))
    return gaussian_average(lambda t: teacher.aligned(cosine * t, sine**2), features=features, quadrature=quadrature)


def at_angle(teacher: AbstractTeacher, cosine: Array, sine: Array, quadrature: Quadrature) -> Observables:
    """The fields that follow from the angle between student and teacher alone."""
    return Observables(
        generalization_error=miss_rate(teacher.unselected().noiseless(), cosine, sine, quadrature),
        prediction_error=miss_rate(teacher.unselected(), cosine, sine, quadrature),
        teacher_overlap=cosine,
    )
