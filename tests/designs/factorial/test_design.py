"""The designs that assign constructs, measured on their arms and not by their own claims."""

from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest

import armwise

PROMO = [2, 3, 2, 2]


def experiment(levels, **settings):
    factors = {f"f{factor}": list(range(count)) for factor, count in enumerate(levels)}
    return armwise.Experiment(design="factorial", factors=factors, factorial=settings)


def design(levels, **settings):
    return experiment(levels, **settings).assign()


def runs_of(found, held_out=False):
    arms = [arm for arm in found.arms if arm.held_out == held_out]
    return np.array([list(map(int, arm.levels.values())) for arm in arms])


def dummies(runs, levels, pairs=()):
    mains = [runs[:, [factor]] == np.arange(1, count) for factor, count in enumerate(levels)]
    both = [x & y for a, b in pairs for x in mains[a].T for y in mains[b].T]
    return np.column_stack([np.ones(len(runs)), *mains, *both])


def rank(runs, levels, pairs=()):
    return np.linalg.matrix_rank(dummies(runs, levels, pairs))


def every_policy(levels):
    return np.array(list(product(*map(range, levels))))


def is_balanced(runs, strength=2):
    for chosen in combinations(runs.T.tolist(), strength):
        cells = Counter(zip(*chosen, strict=True))
        if len(cells) != np.prod([len(set(c)) for c in chosen]) or len(set(cells.values())) > 1:
            return False
    return True


def words(runs, length):
    signs = 1 - 2 * runs
    return sum(np.prod(chosen, axis=0).mean() ** 2 for chosen in combinations(signs.T, length))


# Chen, Sun and Wu, 1993: arms, factors, and the words of length three, four and five.
@pytest.mark.parametrize(
    ("arms", "factors", "counts"),
    [
        (8, 5, [2, 1, 0]),
        (16, 5, [0, 0, 1]),
        (16, 9, [4, 14, 8]),
        (32, 7, [0, 1, 2]),
        (32, 11, [0, 25, 0]),
        (32, 21, [40, 220, 641]),
        (64, 13, [0, 14, 28]),
        (64, 20, [0, 125, 256]),
    ],
)
def test_fractions_have_minimum_aberration(arms, factors, counts):
    found = design([2] * factors, arms=arms, held_out=0)
    runs = runs_of(found)
    assert len(runs) == arms
    assert [words(runs, length) for length in (3, 4, 5)] == counts
    assert [found.word_lengths[length] for length in "345"] == counts
    assert found.minimum_aberration
    assert not runs[0].any()


@pytest.mark.parametrize(
    ("factors", "resolution", "arms"),
    [(7, 3, 8), (8, 4, 16), (9, 4, 32), (5, 5, 16), (8, 5, 64), (11, 5, 128), (8, 8, 128)],
)
def test_a_resolution_takes_the_fewest_arms(factors, resolution, arms):
    found = design([2] * factors, resolution=resolution)
    assert len(runs_of(found)) == arms
    assert found.resolution == resolution
    assert not any(words(runs_of(found), length) for length in range(1, resolution))
    assert ("not assured" in " ".join(found.notes)) == (arms > 64)


def test_a_resolution_for_three_levels():
    runs = runs_of(design([3] * 4, resolution=4))
    assert len(runs) == 27
    assert is_balanced(runs, strength=3)


@pytest.mark.parametrize("arms", [12, 20, 24, 28, 36, 40, 52])
def test_plackett_burman(arms):
    found = design([2] * (arms - 1), held_out=0)
    assert found.construction == "plackett-burman"
    assert len(found.arms) == arms
    assert is_balanced(runs_of(found))


@pytest.mark.parametrize(
    ("array", "levels"),
    [
        ("L4", [2] * 3),
        ("L8", [2] * 7),
        ("L9", [3] * 4),
        ("L12", [2] * 11),
        ("L16", [2] * 15),
        ("L'16", [4] * 5),
        ("L18", [3] * 7 + [2]),
        ("L25", [5] * 6),
        ("L27", [3] * 13),
        ("L32", [2] * 31),
        ("l32'", [2] + [4] * 9),
        ("L36", [2] * 11 + [3] * 12),
        ("L'36", [2] * 3 + [3] * 13),
        ("L50", [2] + [5] * 11),
        ("L54", [2] + [3] * 25),
        ("L'64", [4] * 21),
    ],
)
def test_taguchi_arrays_hold_all_their_columns(array, levels):
    runs = runs_of(design(levels, array=array, held_out=0))
    assert len(runs) == int(array.strip("Ll'"))
    assert (runs.max(axis=0) + 1).tolist() == levels
    assert is_balanced(runs)
    assert not runs[0].any()


def test_every_inner_run_meets_every_setting_of_the_noise():
    runs = runs_of(design([2, 3, 3, 2, 3, 3, 2], array="L9", noise=["f0", "f3", "f6"]))
    inner, outer = (np.unique(runs[:, part], axis=0) for part in ([1, 2, 4, 5], [0, 3, 6]))
    assert (len(inner), len(outer), len(runs)) == (9, 4, 36)
    assert is_balanced(runs)


def test_mixed_levels_fit_in_eight_orthogonal_arms():
    found = design(PROMO)
    runs = runs_of(found)
    for a, b in combinations(runs.T.tolist(), 2):
        cells = Counter(zip(a, b, strict=True))
        assert all(cells[x, y] * 8 == a.count(x) * b.count(y) for x in a for y in b)
    own, whole = (dummies(rows, PROMO) for rows in (runs, every_policy(PROMO)))
    ratio = np.linalg.det(own.T @ own / 8) / np.linalg.det(whole.T @ whole / 24)
    assert found.d_efficiency == pytest.approx(ratio ** (1 / 6))
    assert (found.orthogonal, found.resolution, round(found.d_efficiency, 2)) == (True, 3, 0.97)


def test_d_optimal_matches_an_exhaustive_search():
    levels = [2, 3, 2]
    matrix = dummies(every_policy(levels), levels)
    best = max(np.linalg.det(m.T @ m) for m in map(np.array, combinations(matrix, 7)))
    found = design(levels, arms=7)
    own = dummies(runs_of(found), levels)
    assert np.linalg.det(own.T @ own) == pytest.approx(best)
    assert (found.construction, found.orthogonal, found.resolution) == ("d-optimal", False, None)
    assert "arms = 8" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("levels", "pairs", "arms", "orthogonal"),
    [
        ([2] * 7, [(0, 1), (2, 3), (0, 4)], 16, True),
        ([2] * 5, [(0, 1), (0, 2)], 8, True),
        ([3] * 5, [(0, 1), (1, 2)], 27, True),
        ([2] * 4, [(0, 1), (2, 3)], 8, False),
        ([5, 4, 3, 2, 6, 3], [(2, 3)], 23, False),
    ],
)
def test_declared_interactions_can_be_estimated(levels, pairs, arms, orthogonal):
    found = design(levels, arms=arms, interactions=[[f"f{a}", f"f{b}"] for a, b in pairs])
    assert rank(runs_of(found), levels, pairs) == found.parameters
    assert found.parameters == dummies(runs_of(found), levels, pairs).shape[1]
    assert found.orthogonal == orthogonal


@pytest.mark.parametrize("levels", [PROMO, PROMO + [2] * 16])
def test_no_arm_is_forbidden(levels):
    found = design(levels, forbid=[{"f0": 0, "f1": 2}], interactions=[["f0", "f1"]], held_out=3)
    assert not any((arm.levels["f0"], arm.levels["f1"]) == ("0", "2") for arm in found.arms)
    # The forbidden cell takes one of the interaction's two parameters.
    assert rank(runs_of(found), levels, [(0, 1)]) == found.parameters == len(levels) + 3
    assert not runs_of(found)[0].any()


def test_a_forbidden_baseline_is_noted():
    assert "baseline policy is not" in str(design(PROMO, forbid=[{"f0": 0, "f2": 0}]))


def test_a_repeated_run_is_one_larger_arm():
    found = design([2, 2, 2, 2], array="L36", held_out=0)
    assert len({tuple(arm.levels.values()) for arm in found.arms}) == len(found.arms) <= 16
    repeats = np.array([36 * arm.share for arm in found.arms])
    assert repeats == pytest.approx(repeats.round())
    assert is_balanced(runs_of(found).repeat(repeats.round().astype(int), axis=0))


@pytest.mark.parametrize(("factors", "arms"), [(5, 8), (6, 16), (6, 12)])
def test_aliases_are_the_correlations_of_the_columns(factors, arms):
    found = design([2] * factors, arms=arms)
    signs = 1 - 2 * runs_of(found).T
    columns = {f"f{a}": signs[a] for a in range(factors)}
    pairs = {f"f{a} x f{b}": signs[a] * signs[b] for a, b in combinations(range(factors), 2)}
    sizes = {(m, p): abs(x @ y) / arms for m, x in columns.items() for p, y in pairs.items()}
    stated = {(a.term, pair): 1.0 for a in found.aliases if a.estimated for pair in a.complete}
    stated |= {(a.term, part.term): part.weight for a in found.aliases for part in a.partial}
    assert stated == pytest.approx({key: size for key, size in sizes.items() if size}, abs=1e-4)
    clear = [p for p in pairs if all(sizes[main, p] < 1 for main in columns)]
    chains = {tuple(q for q in clear if abs(pairs[p] @ pairs[q]) == arms) for p in clear}
    mirrored = {(alias.term, *alias.complete) for alias in found.aliases if not alias.estimated}
    assert mirrored == {chain for chain in chains if len(chain) > 1}


def test_the_held_out_arm_is_one_of_the_four_that_expose_every_interaction():
    found = design(PROMO)
    runs, pairs = runs_of(found), list(combinations(range(4), 2))

    def exposes(run, pair):
        own, both = dummies(runs, PROMO), dummies(np.r_[runs, [run]], PROMO, [pair])
        prediction = both[-1, :6] @ np.linalg.lstsq(own, both[:-1, 6:])[0]
        return not np.allclose(prediction, both[-1, 6:])

    spare = [run for run in every_policy(PROMO).tolist() if run not in runs.tolist()]
    seeing = [run for run in spare if all(exposes(run, pair) for pair in pairs)]
    assert (len(spare), len(seeing)) == (16, 4)
    assert runs_of(found, held_out=True)[0].tolist() in seeing
    assert (len(found.exposed), found.unseen) == (6, ())


def test_unseen_interactions_add_no_rank_and_more_held_out_arms_find_them():
    levels, counts = [3] * 13, []
    for held_out in (0, 1, 3):
        found = design(levels, held_out=held_out)
        runs = np.array([list(map(int, arm.levels.values())) for arm in found.arms])
        hidden = [p for p in combinations(range(13), 2) if rank(runs, levels, [p]) == 27]
        assert list(found.unseen) == [f"f{a} x f{b}" for a, b in hidden]
        counts.append(len(hidden))
    assert 78 == counts[0] > counts[1] >= counts[2] == 0


def test_one_held_out_arm_exposes_all_that_a_large_fraction_hides():
    assert len(design([2] * 31).exposed) == 31 * 30 // 2


@pytest.mark.parametrize(
    ("levels", "settings", "message"),
    [
        (PROMO, {"arms": 4}, "At least 6 arms"),
        (PROMO, {"array": "L4"}, "At least 6 arms"),
        (PROMO, {"array": "L12"}, "could not be placed on L12"),
        (PROMO, {"array": "L7"}, "not a known array"),
        (PROMO, {"arms": 8, "resolution": 4}, "Keep one"),
        (PROMO, {"array": "L8", "forbid": [{"f0": 1, "f1": 1}]}, "cannot leave out"),
        (PROMO, {"forbid": [{}]}, "empty rule"),
        (PROMO, {"forbid": [{"f1": 2}]}, 'no policy with f1 = "2"'),
        (PROMO, {"forbid": [{"f0": 0, "f2": 1}, {"f0": 1, "f2": 0}]}, 'ties "f2"'),
        (PROMO, {"noise": ["f0"], "arms": 13}, "multiple of 2 from 10"),
        (PROMO, {"noise": ["f0"], "forbid": [{"f0": 1, "f1": 1}]}, "noise factors"),
        ([2, 2], {"noise": ["f0", "f1"]}, "every factor"),
        ([2, 2], {"held_out": 1}, "leave 0 of the policies"),
        ([2] * 40, {"array": "full"}, "1,099,511,627,776 policies"),
        ([2] * 40, {"arms": 2048}, "1,024 at most"),
        ([2] * 40, {"resolution": 7}, "No design of resolution 7"),
        ([2] * 40, {"forbid": [{"f0": 0}, {"f0": 1}]}, "No policy was found"),
        ([2] * 40, {"interactions": [[f"f{i}" for i in range(40)]]}, "more than 1,024 arms"),
    ],
)
def test_impossible_settings_are_refused(levels, settings, message):
    with pytest.raises(armwise.ArmwiseError, match=message):
        design(levels, **settings)


# Running experiments depend on these. A change here moves their units to other policies.
@pytest.mark.parametrize(
    ("levels", "settings", "pinned"),
    [
        ([2, 3, 2, 2], {}, "0000 0011 0110 0201 1000 1011 1101 1210 0001"),
        (
            [2, 2, 2, 2, 2, 2],
            {"arms": 16},
            "000000 000011 001100 001111 010101 010110 011001 011010 100101 100110 101001 "
            "101010 110000 110011 111100 111111 000001",
        ),
        (
            [2, 2, 2, 2, 2, 2, 2, 2],
            {},
            "00000000 00011101 00111011 01000111 01101000 01110110 10001110 10100011 10110100"
            " 11010001 11011010 11101101 00100101",
        ),
        (
            [3, 3, 3, 3, 2],
            {"array": "L18"},
            "00000 00011 01101 01220 02110 02221 10120 10201 11010 11021 12111 12200 20121 "
            "20210 21100 21211 22001 22020 01010",
        ),
        (
            [2, 3, 2, 2],
            {"arms": 9, "forbid": [{"f0": 0, "f1": 2}]},
            "0000 0011 0101 0110 1001 1010 1101 1200 1211 1100",
        ),
        (
            [2, 2, 2, 2, 2],
            {"interactions": [["f0", "f1"]]},
            "00000 00111 01010 01101 10011 10100 11001 11110 00001",
        ),
    ],
)
def test_constructions_never_change(levels, settings, pinned):
    arms = design(levels, **settings).arms
    assert " ".join("".join(arm.levels.values()) for arm in arms) == pinned
