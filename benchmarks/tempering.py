"""Set the symmetric and the true error of Gibbs learning beside parallel tempering at finite N.

Each training set is sampled twice, from random students and from the teacher. If both agree, the chains have mixed.

Usage: python benchmarks/tempering.py [--dimensions N ...] [--realizations N] [--moves N]
"""

import argparse

import numpy as np

import jaxreplica

ALPHA, NOISE, TEMPERATURE = 17.0, 0.23, 0.125
BETAS = np.geomspace(1 / TEMPERATURE, 0.8, 10)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def temper(dimension: int, moves: int, generator: np.random.Generator) -> np.ndarray:
    """For one training set and each start: the mean generalization error and energy at the lowest temperature."""
    inputs = generator.standard_normal((dimension, round(ALPHA * dimension)), np.float32)
    inputs *= np.sign(inputs[0]) * np.where(generator.random(inputs.shape[1]) < NOISE, -1, 1)  # the teacher is e_0

    def errors(students: np.ndarray) -> np.ndarray:
        return np.count_nonzero(students.reshape(-1, dimension) @ inputs < 0, axis=-1).reshape(2, -1)

    students = unit(generator.standard_normal((2, BETAS.size, dimension), np.float32))
    students[1] = np.eye(dimension)[0]
    energy, lengths, total = errors(students), np.full((2, BETAS.size, 1), 0.01, np.float32), np.zeros((2, 2))
    for move in range(moves):
        trial = unit(students + lengths * generator.standard_normal(students.shape, np.float32))
        new = errors(trial)
        taken = generator.exponential(size=energy.shape) >= BETAS * (new - energy)
        students[taken], energy[taken] = trial[taken], new[taken]
        if move < moves // 2:
            lengths *= np.where(taken, 1.03, 0.99)[..., None]
        else:
            total += np.stack([np.arccos(students[:, 0, 0]) / np.pi, energy[:, 0] / dimension], axis=1)
        if move % 10 == 0:
            cold = np.arange(move // 10 % 2, BETAS.size - 1, 2)
            cost = (BETAS[cold] - BETAS[cold + 1]) * (energy[:, cold + 1] - energy[:, cold])
            start, pair = np.nonzero(generator.exponential(size=cost.shape) >= cost)
            for array in (students, energy):
                array[start, cold[pair]], array[start, cold[pair] + 1] = (
                    array[start, cold[pair] + 1],
                    array[start, cold[pair]],
                )
    return total / (moves - moves // 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimensions", type=int, nargs="*", default=[10, 20])
    parser.add_argument("--realizations", type=int, default=32)
    parser.add_argument("--moves", type=int, default=10_000)
    arguments = parser.parse_args()
    for dimension in arguments.dimensions:
        generator = np.random.default_rng(dimension)
        runs = np.array([temper(dimension, arguments.moves, generator) for _ in range(arguments.realizations)])
        means, spreads = runs.mean(axis=0), runs.std(axis=0, ddof=1) / np.sqrt(len(runs))
        for start, mean, spread in zip(("random", "teacher"), means, spreads, strict=True):
            print(
                f"N = {dimension}, {start} start: ε {mean[0]:.4f} ± {spread[0]:.4f}, e {mean[1]:.3f} ± {spread[1]:.3f}"
            )
    for rsb in (0, "full"):
        found = jaxreplica.solve(jaxreplica.preset("gibbs", temperature=TEMPERATURE, label_noise=NOISE, rsb=rsb), ALPHA)
        print(f"rsb = {rsb}: ε {found.generalization_error:.4f}, e {found.energy:.3f}")
