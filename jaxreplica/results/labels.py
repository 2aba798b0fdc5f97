"""The long names and units of a dataset's variables, as the CF conventions and xarray's own plots read them."""

from jaxreplica.models import PARAMETERS

# Energies and temperatures are in units of the cost, and so are pure numbers.
DESCRIPTIONS: dict[str, tuple[str, str | None]] = {
    "generalization_error": ("generalization error", "1"),
    "prediction_error": ("error on fresh noisy labels", "1"),
    "training_error": ("training error", "1"),
    "teacher_overlap": ("overlap of student and teacher", "1"),
    "self_overlap": ("overlap of two students", "1"),
    "norm": ("root mean square of the weights", "1"),
    "susceptibility": ("susceptibility", "1"),
    "achieved_margin": ("achieved margin", "1"),
    "free_entropy": ("free entropy per weight", "nat"),
    "energy": ("energy per weight", "1"),
    "entropy": ("entropy per weight", "nat"),
    "information_gain": ("information gain per example", "nat"),
    "replicon": ("replicon of the symmetric solution", "1"),
    "mean_squared_error": ("mean squared error of the field", "1"),
    "training_loss": ("mean cost of a training example", "1"),
    "test_loss": ("mean cost of a fresh example", "1"),
    "field_norm": ("root mean square of the student's field", "1"),
    "rsb_steps": ("steps of replica symmetry breaking", "1"),
    "stable": ("whether replica symmetry holds", None),
    "converged": ("whether the point converged", None),
    "status": ("how the solve ended", None),
    "residual": ("norm of the equations' residual", "1"),
    "iterations": ("iterations", "1"),
    "overlaps": ("overlap at each level of symmetry breaking", "1"),
    "breakpoints": ("breakpoint of each step of symmetry breaking", "1"),
    "top_replicon": ("replicon of the top level", "1"),
    "learnt_intercept": ("intercept that the student has learnt", "1"),
    "probe_overlap": ("overlap of student and probe", "1"),
    "positive_class_error": ("generalization error within the class +1", "1"),
    "negative_class_error": ("generalization error within the class -1", "1"),
    "teacher_overlaps": ("overlap of each unit with each of the teacher's", "1"),
    "self_overlaps": ("overlaps of the student's units", "1"),
    "specialisation": ("overlap with the matching unit, less that with another", "1"),
    "kind": ("kind of state or of transition", None),
    "overlap_below": ("teacher overlap below the transition", "1"),
    "overlap_above": ("teacher overlap above the transition", "1"),
    "error_below": ("generalization error below the transition", "1"),
    "error_above": ("generalization error above the transition", "1"),
    "mixing": ("split R-hat of the Markov chains", "1"),
    "examples": ("number of training examples", "1"),
    "examples_needed": ("least number of examples per weight that reaches the error", "1"),
    "excess_over_bayes": ("generalization error over that of the Bayes rule, less 1", "1"),
    "dimension": ("number of weights", "1"),
    "stability": ("stability of an example", "1"),
    "potential": ("cost of an example", "1"),
} | {name: (one.description.split(";")[0], None if one.choices else "1") for name, one in PARAMETERS.items()}


def labels_of(name: str) -> dict[str, str]:
    """The attributes of a variable of this name. There are none for a name that the user has made up."""
    return {key: text for key, text in zip(("long_name", "units"), DESCRIPTIONS.get(name, ()), strict=False) if text}
