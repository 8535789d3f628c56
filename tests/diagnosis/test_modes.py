import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from sklearn.datasets import load_iris

from kpcamon.training.diagnosis.clusters import cluster_modes
from kpcamon.training.diagnosis.modes import fit_modes
from kpcamon.training.diagnosis.summaries import mode_lines
from kpcamon_agent.core.diagnosis.modes import SIZES
from kpcamon_agent.errors import InputError
from tests.diagnosis.machines import SENSORS, machine, name, streamed

FAULTS = ["friction", "blockage", "rattle", "stuck"]


def history(rows=400, faults=FAULTS, seed=0):
    rng = np.random.default_rng(seed)
    runs = [machine(rng, 1500), *(machine(rng, rows, fault) for fault in faults)]
    return runs, [np.full(len(run), label) for run, label in zip(runs, ["", *faults], strict=True)]


def after_onset(modes, fault, size=1.0, alarm=True):
    rng = np.random.default_rng(1)
    values = np.vstack([machine(rng, 100), machine(rng, 500, fault, size)])
    return name(modes, values, alarm & (np.arange(600) >= 100))[130:]


@pytest.fixture(scope="module")
def fitted():
    return fit_modes(*history(), columns=SENSORS)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_known_fault_is_named(fitted, fault):
    assert np.mean(after_onset(fitted[0], fault) == fault) > 0.95


@pytest.mark.parametrize("size", [0.7, 2, 6])
def test_a_fault_of_another_size_keeps_its_name(fitted, size):
    assert np.mean(after_onset(fitted[0], "blockage", size) == "blockage") > 0.9


@pytest.mark.parametrize(("fault", "size"), [("leak", 1), ("leak", 1e20), ("friction", -1)])
def test_a_new_fault_is_unknown(fitted, fault, size):
    assert np.mean(after_onset(fitted[0], fault, size) == "unknown") > 0.95


def test_an_alarm_is_never_normal_and_health_is(fitted):
    healthy = machine(np.random.default_rng(2), 3000)
    assert np.mean(name(fitted[0], healthy, False) == "normal") > 0.995
    assert "normal" not in name(fitted[0], healthy, True)


def test_before_the_alarm_only_a_recognised_fault_is_named(fitted):
    assert np.mean(after_onset(fitted[0], "friction", alarm=False) == "friction") > 0.9
    assert set(after_onset(fitted[0], "leak", alarm=False)) == {"normal"}


def test_the_name_follows_a_change_of_fault_and_a_repair(fitted):
    rng = np.random.default_rng(3)
    truth = np.repeat(["friction", "leak", "blockage", ""], 200)
    said = name(fitted[0], np.vstack([machine(rng, 200, fault) for fault in truth[::200]]), truth != "")
    for part, expected in zip(
        said.reshape(4, -1), ["friction", "unknown", "blockage", "normal"], strict=True
    ):
        assert np.mean(part[70:] == expected) > 0.95


def test_a_fault_that_develops_past_its_record_keeps_its_name():
    def spreading(rng, steps):
        values = machine(rng, steps, "friction")
        values[:, 5] += 0.15 * (np.arange(steps) / 400) ** 3
        return values

    rng = np.random.default_rng(4)
    runs, labels = history(faults=["blockage"])
    modes, _ = fit_modes([*runs, spreading(rng, 400)], [*labels, np.full(400, "wear")])
    assert np.mean(name(modes, spreading(rng, 600), True)[400:] == "wear") > 0.8


def test_a_stream_equals_a_batch(fitted):
    rng = np.random.default_rng(5)
    values = np.vstack([machine(rng, 90, fault) for fault in ["", *FAULTS, "leak", ""]])
    alarm = rng.random(len(values)) < 0.7
    said = np.array(fitted[0].names)[streamed(fitted[0], values, alarm, rng=rng)]
    assert_array_equal(said, name(fitted[0], values, alarm))


def test_the_misfit_is_a_mahalanobis_distance_at_the_best_size(fitted):
    signatures = fitted[0].signatures
    size = len(signatures.roots)
    for average in np.random.default_rng(6).normal(0, 2, (5, 2 * size)):
        for mode, (mean, wander) in enumerate(zip(signatures.means, signatures.wander, strict=True)):
            precision = np.eye(2 * size) - wander.T @ wander
            shift = np.r_[(mean - signatures.means[0])[:size], np.zeros(size)]

            def distance(grown, start=average - mean, shift=shift, precision=precision):
                return (start - grown * shift) @ precision @ (start - grown * shift)

            least = minimize_scalar(distance, bounds=SIZES, method="bounded").fun
            assert_allclose(signatures.misfit(average[None])[0, mode], least, rtol=1e-4)


def test_the_summary_says_what_marks_each_mode(fitted):
    modes = {mode.name: mode for mode in fitted[1].modes}
    marks = [modes[fault].marks[0] for fault in FAULTS]
    assert marks == ["power high", "flow low", "sway unsteady", "torque still"]
    assert all(mode.accuracy > 0.9 for mode in modes.values())
    assert any("friction" in line and "power high" in line for line in mode_lines(fitted[1]))


def test_one_file_or_many_and_the_spelling_of_labels_make_no_difference(fitted):
    runs, labels = history()
    joined = np.concatenate(labels).astype(object)
    joined[:700], joined[1600:1700] = " Normal", "friction ".upper()
    modes, _ = fit_modes([np.concatenate(runs)], [joined])
    assert sorted(mode.lower() for mode in modes.names) == sorted(fitted[0].names)
    assert_allclose(np.sort(modes.limits, axis=0), np.sort(fitted[0].limits, axis=0))


def test_a_counter_is_no_symptom():
    runs, labels = history()
    values = np.concatenate(runs)
    modes, _ = fit_modes([np.column_stack([values, np.arange(len(values))])], [np.concatenate(labels)])
    assert modes.symptoms.columns == tuple(range(6))


def test_a_few_rows_of_each_fault_are_enough():
    modes, _ = fit_modes(*history(rows=20, faults=FAULTS[:2]))
    for fault in FAULTS[:2]:
        assert np.mean(after_onset(modes, fault) == fault) > 0.8


def test_shuffled_samples_that_differ_by_size_alone():
    x, y = load_iris(return_X_y=True)
    labels = np.array(["normal", "mild", "severe"])[y]
    train, test = np.random.default_rng(0).permutation(150).reshape(2, -1)
    modes, _ = fit_modes([x[train]], [labels[train]])
    assert np.mean(name(modes, x[test], y[test] > 0) == labels[test]) > 0.9


def test_wide_data_with_many_modes_stays_small():
    rng = np.random.default_rng(7)
    runs = [
        rng.normal(size=(40, 200)) + 6 * (np.arange(200) == 5 * fault) * (fault > 0) for fault in range(31)
    ]
    labels = [np.full(40, f"f{fault}" if fault else "") for fault in range(31)]
    modes, summary = fit_modes(runs, labels)
    assert modes.signatures.roots.nbytes + modes.signatures.wander.nbytes < 2**20
    assert np.mean([mode.accuracy for mode in summary.modes]) > 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [np.ones((12, 2)), np.repeat([[0.0], [1.0]], 6, axis=0)])
def test_the_least_of_histories(values):
    modes, summary = fit_modes([values], [np.array([""] * 5 + ["rare"] + ["jam"] * 5 + ["Unknown"])])
    assert modes.names == ("normal", "jam", "unknown")
    assert "rare" in mode_lines(summary)[-1] and "too few" in mode_lines(summary)[-1]
    assert name(modes, values[:5], False).tolist() == ["normal"] * 5


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["0", "1"] * 100, "0 steps are healthy"),
        (["normal"] * 200, "no fault is labelled"),
        ([""] * 50 + list(map(str, range(150))), "150 labels"),
    ],
)
def test_useless_labels_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        fit_modes([np.zeros((200, 2))], [np.array(labels)])


@pytest.mark.parametrize("faults", [["friction"], ["friction", "blockage", "rattle"]])
def test_unlabelled_faults_become_as_many_numbered_modes(faults):
    runs, labels = history(rows=200, faults=faults)
    modes, summary = cluster_modes(runs, [run != "" for run in labels], columns=SENSORS)
    numbered = [f"mode {number + 1}" for number in range(len(faults))]
    assert [mode.name for mode in summary.modes] == numbered
    said = [after_onset(modes, fault) for fault in faults]
    assert sorted(mode for mode in numbered for one in said if np.mean(one == mode) > 0.9) == numbered
    assert np.mean(after_onset(modes, "leak") == "unknown") > 0.9
    assert set(after_onset(modes, "friction", alarm=False)) == {"normal"}


def test_spikes_and_false_alarms_make_no_mode():
    values, step = machine(np.random.default_rng(8), 2000), np.arange(2000)
    assert cluster_modes([values], [step < 0]) is None
    assert cluster_modes([values + (step % 100 == 0)[:, None]], [step % 100 == 0]) is None
    assert cluster_modes([values], [step % 500 < 30]) is None


def test_modes_can_be_renamed(fitted):
    modes = fitted[0]
    assert set(after_onset(modes.renamed({"friction": "dry bearing"}), "friction")[50:]) == {"dry bearing"}
    for mapping in {"normal": "fine"}, {"mode 9": "x"}, {"friction": "Stuck"}, {"friction": " "}:
        with pytest.raises(ValueError, match="mode"):
            modes.renamed(mapping)
