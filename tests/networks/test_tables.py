"""How a table is read, split and scaled, and that its held-out rows never reach training.

version2/table.nc and version2/table-unfinished.nc are `old_experiment` from seed 1, in format 2.
"""

import base64
import json
import re
import shutil
import zlib
from itertools import permutations
from pathlib import Path

import attrs
import h5py
import numpy as np
import pandas as pd
import pytest
import release3
from hypothesis import given, settings
from hypothesis import strategies as st
from support import large_steps

from spikesim import (
    PCA,
    Adam,
    Autoencoder,
    FirstPassage,
    FromRun,
    Network,
    Observer,
    Pretrained,
    Simulator,
    SpikesimError,
    Table,
    TestLoss,
    Uniform,
    Weights,
    hookimpl,
    load,
    merge,
    sample_complexity,
    sweep,
)
from spikesim._model.data import load_table, save_table

pytestmark = large_steps
OLD = Path(__file__).parents[1] / "storage" / "version2"
RNG = np.random.default_rng(0)
X = RNG.standard_normal((200, 60))
Y = RNG.choice([-1.0, 1.0], 200)  # coin flips: only a network that has met a row knows its label
RAW = X * RNG.uniform(0.5, 20, 60) + RNG.uniform(-50, 50, 60)
FRAME = pd.DataFrame(X).add_prefix("x")
BACKWARDS = FRAME.columns[::-1]


def scaled(rows):
    return (rows - rows.mean(0)) / rows.std(0)


def stage(table, start=None, steps=300):
    model = Network("relu", width=16, data=table, loss="logistic", readout=0, readout_std=0.3)
    optimizer = Adam(0.01, batch=50, readout_step_size=0.01, bias_step_size=0.01)
    observers = [Weights(), TestLoss()] if len(table.test_features) else [Weights()]
    start = start or Uniform()
    return Simulator(model, start, optimizer, steps=steps, observers=observers, record=[])


def is_chance(simulator):
    accuracy = simulator.run(seed=0).test_accuracy_final.item()
    distinct = len(np.unique(simulator.model.data.test_features, axis=0))
    return abs(accuracy - 0.5) < 3 * 0.5 / distinct**0.5


def outputs(ds, rows):
    end = ds.isel(replica=0)
    hidden = np.maximum(rows @ end.weights_final.values.T + end.bias_final.values, 0)
    return hidden @ end.readout_final.values


def test_rows_that_were_trained_on_are_far_above_chance():
    assert np.mean(np.sign(outputs(stage(Table(X, Y)).run(seed=0), X)) == Y) > 0.95


TABLES = {
    "copies given as test": lambda: Table(X, Y, test=(X[:80], Y[:80])),
    "in single precision": lambda: Table(X, Y, test=(X[:80].astype("f4"), Y[:80])),
    "each row three times": lambda: Table(np.tile(X, (3, 1)), np.tile(Y, 3), test=0.3),
}
SHARING_ROWS = {
    "same rows": lambda: (Table(X, Y), Table(X, Y, test=0.3)),
    "another share": lambda: (Table(X, Y, test=0.02), Table(X, Y, test=0.4)),
    "single precision": lambda: (Table(X.astype("f4"), Y), Table(X, Y, test=0.3)),
    "names": lambda: (Table(FRAME, Y), Table(FRAME[BACKWARDS], Y, test=0.3)),
    "standardised": lambda: (
        Table(RAW, Y, standardise=True),
        Table(RAW[:120], Y[:120], test=0.5, standardise=True),
    ),
    "fewer rows at first": lambda: (Table(X[:150], Y[:150]), Table(X, Y, test=0.3)),
}
CHANGED_COPIES = {
    "rounded": lambda: (Table(X, Y), Table(X.round(3), Y, test=0.4)),
    "some rounded": lambda: (Table(X, Y), Table(np.vstack([X[:99], X[99:].round(3)]), Y, test=0.4)),
    "scaled by the user": lambda: (
        Table(scaled(RAW), Y),
        Table(scaled(RAW[:120]), Y[:120], test=0.5),
    ),
    "scaled, in part": lambda: (
        Table(scaled(RAW[20:]).astype("f4"), Y[20:]),
        Table(scaled(RAW[:150]), Y[:150], test=0.4),
    ),
    "each part scaled": lambda: (
        Table(scaled(RAW), Y),
        Table(scaled(RAW[80:]), Y[80:], test=(scaled(RAW[:80]), Y[:80])),
    ),
    "one of each": lambda: (Table(scaled(RAW), Y), Table(RAW, Y, test=0.3, standardise=True)),
}


@pytest.mark.parametrize("case", TABLES)
def test_copies_of_held_out_rows_are_not_trained_on(case):
    assert is_chance(stage(TABLES[case]()))


@pytest.mark.parametrize("case", SHARING_ROWS)
def test_an_earlier_stage_leaves_out_what_a_later_one_holds_out(case):
    first, last = SHARING_ROWS[case]()
    assert is_chance(stage(last, Pretrained(stage(first)), steps=0))


def test_so_does_a_stage_before_that():
    middle = stage(Table(X[:5], Y[:5]), Pretrained(stage(Table(X, Y))), steps=1)
    assert is_chance(stage(Table(X, Y, test=0.3), Pretrained(middle), steps=0))


def test_no_start_depends_on_the_held_out_rows():
    def start(test):
        first = Autoencoder(
            "relu", width=16, data=Table(np.vstack([X[:150], test]), standardise=True)
        )
        encoder = Simulator(first, PCA(150, "random", components=3), Adam(0.01), steps=5)
        table = Table(X[:50], Y[:50], test=(test, Y[150:]), standardise=True)
        return stage(table, Pretrained(encoder, "labels"), steps=0).run(seed=0).weights_final

    np.testing.assert_array_equal(start(X[150:]), start(RAW[150:]))


@pytest.mark.parametrize("case", CHANGED_COPIES)
def test_an_earlier_stage_that_may_have_changed_copies_is_refused(case):
    first, last = CHANGED_COPIES[case]()
    with pytest.raises(SpikesimError, match=r"equal no row.*same Table.*independent=True"):
        stage(last, Pretrained(stage(first))).run()


@pytest.mark.parametrize("case", SHARING_ROWS | CHANGED_COPIES)
def test_a_parent_with_another_table_is_refused(case):
    first, last = (SHARING_ROWS | CHANGED_COPIES)[case]()
    with pytest.raises(SpikesimError, match=r"same Table.*Pretrained.*independent=True"):
        stage(last, FromRun(stage(first, steps=1).run(seed=0))).run()


def test_independent_allows_other_rows_and_still_leaves_out_equal_ones():
    first, last = stage(Table(X[:150], Y[:150])), Table(X[50:], Y[50:], test=0.5)
    assert is_chance(stage(last, Pretrained(first, independent=True), steps=0))
    other = Table(X[150:], Y[150:], test=0.5)
    assert is_chance(stage(other, from_its_run(first), steps=0))


def test_a_parents_own_stages_and_parents_count(tmp_path):
    first, few = stage(Table(X[:100], Y[:100]), steps=1), Table(X[100:120], Y[100:120], test=0.2)
    for start in Pretrained(first, independent=True), from_its_run(first):
        stage(few, start, 1).run(out=tmp_path / "parent.nc", if_exists="overwrite")
        parent, seen = FromRun(tmp_path / "parent.nc"), Table(X[:50], Y[:50], test=0.3)
        for child in stage(seen, parent), stage(seen, Pretrained(stage(seen, parent))):
            with pytest.raises(SpikesimError, match="may have trained on rows"):
                child.run()
        assert stage(few, parent, 1).run().status == "completed"


def test_each_cell_of_a_sweep_knows_its_own_table(tmp_path):
    tables = {rows: Table(X[:rows], Y[:rows], test=0.3) for rows in (100, 200)}
    grid, path = {"rows": [100, 200]}, tmp_path / "sweep.nc"
    sweep(lambda rows: stage(tables[rows], steps=1), grid, seed=0, out=path)
    with pytest.warns(match="may have trained on rows"):
        ds = sweep(lambda rows: stage(tables[100], FromRun(load(path).sel(rows=rows)), 1), grid)
    assert ds.status.values.ravel().tolist() == ["completed", "failed"]


def from_its_run(simulator):
    return FromRun(simulator.run(seed=0), independent=True)


def test_a_table_is_never_taken_for_one_that_the_user_standardised():
    first = Table(RAW[:100], Y[:100], standardise=True)
    last, earlier = Table(X[100:], Y[100:]), stage(first, steps=5).run(seed=0)
    ds = stage(last, FromRun(earlier), 0).run(seed=0)
    as_first = (X[100:] - RAW[:100].mean(0)) / RAW[:100].std(0)
    np.testing.assert_allclose(outputs(ds, X[100:]), outputs(earlier, as_first))


PATIENTS = release3.patients()
ON_PATIENTS = Table(PATIENTS, "state", test=0.2, standardise=True)


def patients_in(path):
    """Of how many patients a file holds values, as text, numbers or compressed base64."""
    blocks = [path.read_bytes()]
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            blocks += [values.tobytes() for values in arrays.values()]
    if path.suffix == ".nc":
        with h5py.File(path) as file:
            file.visit((names := []).append)
            arrays = (file[name] for name in names if isinstance(file[name], h5py.Dataset))
            for values in (np.asarray(array[()]) for array in arrays):
                blocks += list(values.flat) if values.dtype == object else [values.tobytes()]
    for text in re.findall(rb"eJ[\w+/]{40,}=*", b" ".join(blocks)):
        data = zlib.decompressobj().decompress(base64.b64decode(text[: len(text) // 4 * 4]))
        planes = np.frombuffer(data, np.uint8)[: len(data) // 4 * 4].reshape(4, -1)
        blocks += [data, planes.T.tobytes()]
    content = b" ".join(blocks)
    words = {content[k : k + 8] for k in range(len(content))}

    def forms(row):
        yield from (b"%d%s" % (row[0], end) for end in (b".0", b", "))
        yield row[:1].astype("<f8").tobytes()
        # Four bytes also occur by chance, so single precision is looked for in pairs.
        yield from (row[list(pair)].astype("<f4").tobytes() for pair in permutations(range(4), 2))

    rows = PATIENTS.drop(columns="state").to_numpy()
    return sum(any(form in words for form in forms(row)) for row in rows)


def test_no_file_holds_a_row(tmp_path):
    on_table = release3.on_table
    staged = on_table(ON_PATIENTS, start=Pretrained(on_table(ON_PATIENTS)))
    first = staged.run(2, seed=0, out=tmp_path / "staged.nc")
    child = on_table(ON_PATIENTS, start=FromRun(tmp_path / "staged.nc"))
    sweep(lambda k: child, {"k": [1, 2]}, replicas=2, out=tmp_path / "sweep.nc")
    assert not any(patients_in(path) for path in tmp_path.rglob("*") if path.is_file())
    assert json.loads(first.trained_on).keys() == {"table", "names", "moments"}
    unscaled = stage(Table(FRAME, Y), steps=0).run().trained_on
    assert json.loads(unscaled)["moments"] is None
    with pytest.raises(SpikesimError, match="three distinct training rows"):
        Table(X[[0, 1, 1]], standardise=True)


def test_a_sweep_does_not_save_the_entry_that_a_table_refused(tmp_path, caplog):
    def build(drop):
        return stage(Table(FRAME.assign(name="Ada Smith"), Y, drop=drop), steps=0)

    with pytest.warns(match="refused one of its entries"):
        ds = sweep(build, {"drop": ["name", "x0"]}, out=tmp_path / "sweep.nc")
    assert "Ada Smith" in caplog.text and "Ada" not in str(ds.error.values)
    assert b"Ada Smith" not in (tmp_path / "sweep.nc").read_bytes()


@pytest.mark.slow
def test_a_search_holds_no_row(tmp_path):
    def build(rate):
        return attrs.evolve(release3.on_table(ON_PATIENTS, rate), observers=[FirstPassage(0.6)])

    sample_complexity(build, {}, tune={"rate": (0.02, 0.08)}, replicas=4, out=tmp_path / "best.nc")
    assert not any(patients_in(path) for path in tmp_path.rglob("*") if path.is_file())


def test_the_increments_of_an_unfinished_run_hold_no_row(tmp_path, eager_saves):
    counts = {}

    class Searching:
        @hookimpl
        def spikesim_progress(self):
            for part in set(tmp_path.glob("run.nc.parts/*.npz")) - counts.keys():
                counts[part] = patients_in(part)
            return len(counts) > 1

    endless = attrs.evolve(release3.on_table(ON_PATIENTS), steps=10**9, record=None)
    ds = endless.run(2, 0, out=tmp_path / "run.nc", hooks=[Searching()])
    assert (ds.status == "unfinished").all() and set(counts.values()) == {0}
    assert not patients_in(tmp_path / "run.nc")
    np.savez_compressed(tmp_path / "control.npz", PATIENTS.drop(columns="state").to_numpy(float))
    assert patients_in(tmp_path / "control.npz") == len(PATIENTS)


def test_a_sweep_does_not_save_what_other_code_says_of_a_row(tmp_path):
    class Quoting(Observer):
        def observe_vector(self, model, x, step, state):
            raise ValueError(f"cannot judge {model.data.train_features[0, 0]}")

    def build(fault):
        if fault == "in build":
            pd.to_numeric(pd.Series(["Ada Smith"]))
        return attrs.evolve(stage(table, steps=0), observers=[Quoting()] if fault else [])

    table, path = Table(FRAME, Y), tmp_path / "sweep.nc"
    with pytest.warns(match="may quote a table's rows"):
        ds = sweep(build, {"fault": ["", "in build", "in the run"]}, out=path)
    assert [error[:10] for error in ds.error.values] == ["", "ValueError", "ValueError"]
    for secret in "Ada Smith", str(table.train_features[0, 0]):
        assert secret.encode() not in path.read_bytes() and secret not in str(ds.error.values)


def test_an_array_that_holds_its_labels_is_refused_and_a_near_copy_is_not():
    with pytest.raises(SpikesimError, match=r"column 7 of the features is a copy of the labels"):
        Table(np.insert(X, 7, Y, axis=1), Y)
    with pytest.raises(SpikesimError, match=r"column 59 .* numpy.delete\(features, 59"):
        Table(X, X[:, -1])
    all_but_one = np.where(np.arange(200) == 101, -Y, Y)
    Table(np.column_stack([X, all_but_one, np.ones(200)]), Y)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["table", "table-sweep", "table-child", "table-staged"])
def test_merge_strips_the_rows_from_a_file_of_format_3(name, tmp_path):
    old, new = release3.unpacked(tmp_path) / f"{name}.nc", tmp_path / "stripped.nc"
    assert patients_in(old) == 160
    for source in old, load(old):
        assert '"tables"' not in str(merge([source], out=new, if_exists="overwrite").trained_on)
        assert patients_in(new) == 0 and b"hashes" not in new.read_bytes()
        assert load(new).test_loss.equals(load(old).test_loss)


def test_what_goes_on_from_a_file_of_format_3_has_no_rows(tmp_path):
    old, new = release3.unpacked(tmp_path) / "table.nc", tmp_path / "child.nc"
    for parent in old, tmp_path / "table-staged.nc":
        child = attrs.evolve(release3.on_table(ON_PATIENTS, start=FromRun(parent)), steps=0)
        ds = child.run(2, out=new, if_exists="overwrite")
        np.testing.assert_allclose(ds.test_loss_final, load(parent).test_loss_final[:2])
        assert patients_in(new) == 0
    unfinished = tmp_path / "table-unfinished.nc"
    assert patients_in(unfinished) == 160
    release3.on_table(ON_PATIENTS).run(release3.REPLICAS, out=unfinished, if_exists="resume")
    assert patients_in(unfinished) == 0


def test_an_earlier_stage_of_format_3_resumes_with_independent(tmp_path):
    path = release3.unpacked(tmp_path) / "table-staged.nc"
    start = Pretrained(release3.on_table(ON_PATIENTS), independent=True)
    ds = release3.on_table(ON_PATIENTS, start=start).run(9, out=path, if_exists="resume")
    assert ds.sizes["replica"] == 9 and patients_in(path) == 0


@pytest.mark.parametrize("start", [Pretrained, from_its_run])
@pytest.mark.parametrize(
    "standardise", [(False, False), (True, True), (True, False), (False, True)]
)
def test_carried_neurons_respond_to_a_row_as_before(start, standardise, tmp_path):
    frame = pd.DataFrame(RAW, columns=FRAME.columns)
    test = frame[150:], Y[150:]
    first = Table(frame[:100], Y[:100], test=test, standardise=standardise[0])
    last = Table(frame[100:120][BACKWARDS], Y[100:120], test=test, standardise=standardise[1])
    earlier = stage(first, steps=20)
    ds = stage(last, start(earlier), 0).run(seed=0, out=tmp_path / "run.nc")
    before = load(tmp_path / "run.nc", stage=0) if start is Pretrained else earlier.run(seed=0)
    np.testing.assert_allclose(
        outputs(ds, last.test_features), outputs(before, first.test_features)
    )


def test_other_columns_are_refused():
    first, last = stage(Table(FRAME, Y), steps=1), Table(FRAME.rename(columns={"x3": "age"}), Y)
    for start in Pretrained(first), FromRun(first.run(seed=0)):
        with pytest.raises(SpikesimError, match="column 'age' is in only one"):
            stage(last, start).run()


def test_labels_are_paired_by_index_or_refused():
    labels, some = pd.Series(Y), RNG.permutation(200)[:150]
    assert Table(FRAME.iloc[some], labels) == Table(X[some], Y[some])
    assert Table(FRAME.iloc[some], labels[np.sort(some)]) == Table(X[some], Y[some])
    with pytest.raises(SpikesimError, match=r"no entry with the features' index 98.*align"):
        Table(FRAME.drop(index=1), labels.drop(index=98))
    with pytest.raises(SpikesimError, match="may have been reset"):
        Table(FRAME.iloc[some].reset_index(drop=True), labels)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 999), st.integers(2, 100), st.floats(0.05, 0.9), st.integers(1, 3))
def test_a_split_takes_its_share_of_each_class_and_keeps_copies_together(seed, rare, share, copies):
    labels = np.random.default_rng(seed).permutation(np.where(np.arange(200) < rare, 1.0, -1.0))
    table = Table(np.tile(X[:, :2], (copies, 1)), np.tile(labels, copies), test=share)
    train, test = set(table.train_features[:, 0]), set(table.test_features[:, 0])
    assert not train & test and len(train | test) == 200
    assert len(table.test_labels) == copies * len(test) and abs(len(test) - 200 * share) < 0.501
    held = (table.test_labels == 1).sum() / copies
    assert 0 < held < rare and abs(held - share * rare) <= 1


def test_standardising_uses_the_training_rows_and_spares_constant_columns(tmp_path):
    rows = np.column_stack([RAW[:, :3], np.full(200, 0.1), np.zeros(200)])
    plain, table = (Table(rows, Y, test=0.3, standardise=s) for s in (False, True))
    mean, deviation = plain.train_features.mean(0), plain.train_features.std(0)
    deviation[3:] = 1
    for name in "train_features", "test_features":
        expected = (getattr(plain, name) - mean) / deviation
        np.testing.assert_allclose(getattr(table, name), expected, atol=1e-12)
    np.save(tmp_path / "x.npy", rows)
    np.save(tmp_path / "y.npy", Y)
    text = f"table:features={tmp_path}/x.npy,labels={tmp_path}/y.npy,test=0.3,standardise=true"
    simulator = stage(Network("relu", data=text).data)
    assert Simulator.from_json(simulator.to_json()).model.data == table
    assert load_table(save_table(table, tmp_path / "table.npz")) == table


ROWS = (np.arange(200) ** 2 % 211 - 105).reshape(40, 5)[np.arange(50) % 40] / 64  # some twice
SIGNS = np.where(ROWS[:, 0] > 0.5, 1.0, -1.0)


def old_experiment():
    def of(table, start):
        return attrs.evolve(stage(table, start, 40), record=[10, 20, 30])

    first = of(Table(ROWS, SIGNS, test=(ROWS[:5], SIGNS[:5])), Uniform())
    return of(Table(ROWS, SIGNS, test=0.2), Pretrained(first))


def test_a_script_that_would_split_a_table_of_format_2_otherwise_is_refused_untouched(tmp_path):
    path = Path(shutil.copy(OLD / "table-unfinished.nc", tmp_path))
    before = path.read_bytes()
    with pytest.raises(SpikesimError, match=r"test was blind_split.*spikesim 0\.2\.0 began it"):
        old_experiment().run(1, out=path, if_exists="resume")
    assert path.read_bytes() == before


def test_a_description_of_format_2_is_rebuilt_with_its_own_split(tmp_path):
    saved = load(OLD / "table.nc")
    described = json.loads(saved.experiment)
    described["settings"]["initializer"] = {"is": "initializer", "name": "uniform", "settings": {}}
    table = described["settings"]["model"]["settings"]["data"]["settings"]
    for name, values in ("features", ROWS), ("labels", SIGNS):
        table[name]["path"] = str(tmp_path / f"{name}.npy")
        np.save(table[name]["path"], values)
    assert str(Simulator.from_json(json.dumps(described)).model.data) == saved.training_set


def test_a_parent_of_format_2_serves_only_where_no_rows_are_held_out():
    parent = FromRun(OLD / "table.nc")
    child = stage(Table(ROWS[:9], SIGNS[:9]), parent, 1).run()
    for start in parent, FromRun(child):
        with pytest.raises(SpikesimError, match="may have trained on rows"):
            stage(Table(ROWS, SIGNS, test=0.2), start).run()
