"""Tables as people bring them: CSV files, labels in a column, and classes with names."""

import gzip
import itertools
import json

import numpy as np
import pandas as pd
import pytest

from spikesim import Simulator, SpikesimError, Table
from spikesim._model.data import as_data, load_table, save_table
from spikesim._run.rebuilding import rebuild
from spikesim._spec.description import describe, differences

X = np.random.default_rng(0).normal(40, 9, (24, 3))
SPECIES = np.array(["Gentoo", "Adélie", "Gentoo", "Chinstrap"] * 6)
PLACES = np.array([2.0, 0, 2, 1] * 6)
FRAME = pd.DataFrame(X, columns=["bill", "flipper", "mass"]).assign(species=SPECIES)
TEXT = FRAME.to_csv(index=False, lineterminator="\n")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="penguins.csv"):
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def changed(column, value, frame=FRAME):
    frame = frame.astype({column: object})
    frame.loc[5, column] = value
    return frame


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        "\ufeff" + FRAME[["species", "bill", "flipper", "mass"]].to_csv(index=False),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace(",", " , ").replace("\n", " \n"),
        TEXT.replace("\n", ",\n") + ",,,,\n\n",
        TEXT.replace("Chinstrap\n", "Chinstrap\n\n"),
        TEXT.replace("é", "e\u0301", 1),
        FRAME.to_csv(index=False, sep=";"),
        FRAME.to_csv(index=False, sep="\t"),
        FRAME.rename(columns={"mass": "mass, g"}).to_csv(index=False, sep=";", decimal=","),
        "Penguins, by species\nspecies,,,\n\n" + TEXT,
        TEXT.replace("species", "SPECIES"),
        FRAME.to_csv(),
        FRAME.set_axis(range(1, 25)).to_csv(quoting=2),
        FRAME.to_csv(index_label=False),
    ],
    ids=itertools.count(),
)
def test_a_file_gives_its_exact_numbers_and_its_classes(saved, content):
    table = Table(saved(content), "species")
    assert table.classes == ("Adélie", "Chinstrap", "Gentoo")
    assert (table.train_features == X).all() and (table.train_labels == PLACES).all()


def test_every_way_to_give_the_same_table_agrees(saved):
    path, table = saved(FRAME), Table(X, SPECIES)
    assert table == Table(FRAME, "species") == Table(X, list(SPECIES)) != Table(X, PLACES)
    assert table == Table(X, FRAME.species.astype("category"))
    assert table == as_data("data", f"table:features={path},labels=species")
    assert table == Table(saved(FRAME.iloc[:, :3], "x.csv"), saved(FRAME[["species"]], "y.csv"))
    assert not list(differences(describe(table), describe(Table(path, "species"))))
    assert str(table) != str(Table(X, np.char.upper(SPECIES)))
    assert Table(saved(pd.DataFrame(X))) == Table(X)


def test_numbers_have_no_classes_and_booleans_keep_their_digest(saved):
    heavy = X[:, 2] > 40
    numbers = Table(saved(FRAME.assign(species=heavy * 1)), "species")
    booleans = Table(saved(FRAME.assign(species=heavy)), "species")
    assert numbers.classes is None and Table(X).classes is None
    assert booleans.classes == Table(X, heavy | True).classes == ("False", "True")
    assert (booleans.train_labels == heavy).all() and str(booleans) == str(numbers)


def test_each_class_is_held_out_in_its_share():
    table = Table(FRAME, "species", test=1 / 3)
    assert np.bincount(table.test_labels.astype(int)).tolist() == [2, 2, 4]


def test_the_classes_of_training_and_test_rows_are_numbered_together(saved):
    train, test = FRAME[SPECIES != "Adélie"][:9], FRAME[SPECIES != "Chinstrap"][-6:]
    files = saved(train), saved(test.iloc[:, ::-1], "test.csv")
    table = as_data("data", "table:features={},labels=species,test_features={}".format(*files))
    names = np.array(table.classes)
    assert list(names[table.train_labels.astype(int)]) == list(train.species)
    assert list(names[table.test_labels.astype(int)]) == list(test.species)
    assert (table.test_features == X[test.index]).all()
    assert rebuild(json.loads(json.dumps(describe(table))), Simulator) == table
    with pytest.raises(SpikesimError, match="differ only by case"):
        Table(train, "species", test=(test.assign(species="gentoo"), "species"))
    with pytest.raises(SpikesimError, match=r"only one of .* is text"):
        Table(train, "species", test=(test.assign(species=1), "species"))


def test_a_table_comes_back_from_its_description_and_from_a_file(saved, tmp_path):
    table = Table(saved(FRAME), "species", test=0.25, standardise=True)
    description = json.loads(json.dumps(describe(table)))
    for again in rebuild(description, Simulator), load_table(save_table(table, tmp_path / "t.npz")):
        assert again == table and again.classes == table.classes
    saved(TEXT.replace("Gentoo", "King"))
    with pytest.raises(SpikesimError, match="was Gentoo and is now King"):
        rebuild(description, Simulator)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (changed("mass", None), "missing value in line 7 of penguins.csv, column 'mass'.*dropna"),
        (changed("species", None), "missing value in line 7 .* column 'species'.*Drop"),
        (changed("species", "?"), "missing value in line 7"),
        (FRAME.assign(island="Dream"), "'Dream' in line 2 .* column 'island'.*get_dummies"),
        (changed("species", "gentoo"), "'Gentoo' in line 2 .* 'gentoo' in line 7 .* by case"),
        (changed("species", "n.a.", FRAME.assign(species=X[:, 0])), "text 'n.a.' in line 7"),
        (FRAME.assign(species=["1,5", "2,5"] * 12), "look like numbers.*'1,5'"),
        (FRAME.to_csv(index=False, header=False), "no header.*header=None"),
        (FRAME.assign(species=["1.1", "1.10"] * 12), "'species' has '1.1' and.*line 3.*'1.10'"),
        (FRAME.assign(species=["01", "1"] * 12), "'species' has '01' and.*'1'.*category"),
        (FRAME.assign(mass=1234).to_csv(sep="\t").replace("1234", "1,234"), "or thousands"),
        (FRAME.assign(copy=PLACES).set_axis(X[:, 0]).to_csv(), "has no name.*drop="),
        (TEXT.replace("mass,species", "species ,species "), "'species' twice"),
        ("Penguins\n\n" + changed("mass", None).to_csv(), "missing value in line 9"),
        (TEXT.encode("cp1252"), "UTF-8.*encoding="),
        (TEXT.encode("utf-16"), "UTF-8.*encoding="),
        (TEXT.replace("species", "specie"), "no column 'species'.*'specie'"),
        (TEXT.replace("mass", "species"), "'species' twice"),
        (TEXT.partition("\n")[0], "rows below"),
        ("", "column names"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(saved, content, message):
    with pytest.raises(SpikesimError, match=message):
        Table(saved(content), "species")


def test_a_header_is_needed_without_labels_too(saved):
    with pytest.raises(SpikesimError, match="no header"):
        Table(saved(pd.DataFrame(X).to_csv(index=False, header=False)))
    with pytest.raises(SpikesimError, match="have no names"):
        Table(X, "species")


@pytest.mark.parametrize("label", ["Gentoo", "Adélie"])
def test_a_label_is_not_taken_for_the_name_of_its_column(saved, label):
    with pytest.raises(SpikesimError, match=f"no header.*{label!r}"):
        Table(saved(FRAME.to_csv(index=False, header=False)), label)


@pytest.mark.parametrize("name", ["rownames", "id", "case"])
def test_row_numbers_are_refused_until_they_are_dropped(saved, name):
    path = saved(FRAME.rename_axis(name).to_csv())
    with pytest.raises(SpikesimError, match=rf"row numbers.*drop=\['{name}'\]"):
        Table(path, "species")
    table = Table(path, "species", drop=[name])
    assert table == Table(X, SPECIES) == rebuild(json.loads(json.dumps(describe(table))), Simulator)
    text = f"table:features={path},drop=[{name},mass],labels=species"
    assert as_data("data", text) == Table(X[:, :2], SPECIES)
    with pytest.raises(SpikesimError, match="no column 'weight'"):
        Table(path, "species", drop="weight")


def test_unnamed_row_numbers_that_pandas_has_read_are_left_out(saved):
    frame = FRAME.reset_index(names="Unnamed: 0")
    assert Table(frame, "species") == Table(saved(frame.to_csv()), "species") == Table(X, SPECIES)


def test_the_labels_are_no_feature():
    frame = FRAME.assign(species=(X[:, 0] > 40) * 1)
    for labels in frame.species, 2 * frame.species.to_numpy() - 1, frame.mass:
        with pytest.raises(SpikesimError, match=r"'(species|mass)' .* copy of the labels"):
            Table(frame, labels)
        with pytest.raises(SpikesimError, match=r"column \d of the features is a copy"):
            Table(frame.to_numpy(), np.asarray(labels))
    assert Table(frame, frame.species, drop="species") == Table(frame, "species")


@pytest.mark.parametrize("ending", [".", "s"])
def test_test_labels_in_another_spelling_are_refused(ending):
    test = FRAME[12:].assign(species=FRAME.species + ending)
    with pytest.raises(SpikesimError, match=r"column 'species'.*Spell each class"):
        Table(FRAME[:12], "species", test=(test, "species"))


def test_a_compressed_file_is_read_unless_it_is_damaged(saved):
    packed = gzip.compress(TEXT.encode())
    assert Table(saved(packed, "x.csv.gz"), "species") == Table(X, SPECIES)
    for damaged in (
        packed[:200],
        packed[:-4],
        packed[:-8] + bytes(8),
        packed[:20] + bytes(50) + packed[70:],
        TEXT,
    ):
        with pytest.raises(SpikesimError, match="damaged"):
            Table(saved(damaged, "x.csv.gz"), "species")


def test_a_class_of_one_row_is_pointed_out(saved, caplog):
    assert "Gento" in Table(saved(changed("species", "Gento")), "species").classes
    assert "'Gento' occurs only in line 7" in caplog.text
