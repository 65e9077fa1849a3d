"""Datasets and private arrays, to and from the bytes of a NETCDF4 file.

h5py lays the file out as netCDF-C does, and only in memory. That keeps HDF5's file locks away from
other readers, and lets a full disk be reported as one. netCDF-C itself crashes when another thread
uses it, even on another file, and h5netcdf takes three times as long over a small file.
"""

import functools
import io
import itertools
import math
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .._spec.arrays import Arrays
from .._spec.errors import SpikesimError

_PRIVATE, _STAGE = "private", "stage_"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# Ends the file, with a CRC of all before it. HDF5 can crash on damaged metadata. It ignores these
# bytes when it reads, and cuts them off when it edits.
_SEAL = b"spikesim"
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
_ID, _IDS = "_Netcdf4Dimid", "_Netcdf4Coordinates"
_HIDDEN = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "_NCProperties", _ID, _IDS}
_COMPRESS_UP_TO = 4_000_000  # bytes: beyond this it would hold up a run
_LARGE_CELL = 4096  # bytes of one array: from here on, a cell is worth storing and reading alone

Variables = Mapping[str, xr.Variable]
Cells = list[tuple[int, ...]]  # places in a grid
Wanted = Callable[[Arrays], Cells | None]  # from the private arrays


class Unreadable(Exception):
    """Says, after a file's name, what is wrong with it."""


class Snapshot(NamedTuple):
    datasets: list[xr.Dataset]  # one for each stage. The last is the root group
    private: Arrays
    name: str  # which its increments bear
    sealed: bool = True  # so no other program has saved or edited it
    other_groups: tuple[str, ...] = ()


def encode(snapshot: Snapshot) -> list[bytes]:
    """The bytes of a file, in blocks to be written one after the other."""
    image, ids = io.BytesIO(), itertools.count()
    with h5py.File(image, "w", libver=("v108", "v108"), track_order=True) as root:
        _write_group(root, *_stored(snapshot.datasets[-1]), ids)
        groups = {
            f"{_STAGE}{k}": _stored(_apart(stage, snapshot.datasets[-1], f"_of_{_STAGE}{k}"))
            for k, stage in enumerate(snapshot.datasets[:-1])
        }
        if snapshot.private:
            groups[_PRIVATE] = _stored_private(snapshot.private), {"snapshot": snapshot.name}
        for name, (variables, attributes) in groups.items():
            _write_group(root.create_group(name, track_order=True), variables, attributes, ids)
    content = image.getvalue()  # not a copy
    return [content, _SEAL + zlib.crc32(content).to_bytes(4, "big")]


def _apart(stage: xr.Dataset, root: xr.Dataset, ending: str) -> xr.Dataset:
    """xarray's trees let a group share a dimension's name with the root only if the two agree."""
    shared = {dim for dim in root.status.dims if stage.sizes.get(dim) == root.sizes[dim]}
    clashing = {*stage.dims, *(root.dims & stage.variables.keys())} - shared
    return _renamed(stage, {name: f"{name}{ending}" for name in clashing})


def _restored(stage: xr.Dataset, ending: str) -> xr.Dataset:
    """Undo `_apart`."""
    marked = (str(name) for name in (*stage.dims, *stage.variables) if str(name).endswith(ending))
    return _renamed(stage, {name: name.removesuffix(ending) for name in marked})


def _renamed(dataset: xr.Dataset, names: Mapping[Hashable, str]) -> xr.Dataset:
    return dataset.rename(names) if names else dataset


def _stored(dataset: xr.Dataset) -> tuple[Variables, dict[str, object]]:
    """In the conventions that xarray reads."""
    extra = {str(k): set(v.dims) for k, v in dataset.coords.variables.items() if v.dims != (k,)}
    variables, unattached = {}, set(extra)
    for name, variable in dataset.variables.items():
        variables[str(name)] = stored = _as_numbers_or_characters(name, variable)
        attached = sorted(key for key, dims in extra.items() if dims <= set(variable.dims))
        if attached and name not in dataset.coords:
            stored.attrs["coordinates"] = " ".join(attached)
            unattached -= set(attached)
    listed = {"coordinates": " ".join(sorted(unattached))} if unattached else {}
    return variables, {str(name): value for name, value in dataset.attrs.items()} | listed


def _as_numbers_or_characters(name: Hashable, variable: xr.Variable) -> xr.Variable:
    dims, values, marks = variable.dims, variable.values, dict[str, object]()
    if values.dtype.kind in "OU":  # variable-length strings can crash a reader
        texts = np.array([_as_bytes(text) for text in values.ravel().tolist()], "S")
        dims = (*dims, f"string{texts.itemsize}")
        values = texts.view("S1").reshape(*values.shape, texts.itemsize)
        marks["_Encoding"] = "utf-8"
    elif values.dtype.kind in "bi" and name not in dims and {"replica", "step"} & set(dims):
        # Without a fill value, xarray would save the padding of a concatenation as True or −2⁶³.
        values = values.view(np.int8) if values.dtype == bool else values
        marks["_FillValue"] = np.full(1, -1, values.dtype)
    elif values.dtype == bool:
        values, marks["dtype"] = values.view(np.int8), "bool"
    elif values.dtype.kind == "f":
        marks["_FillValue"] = np.full(1, np.nan, values.dtype)
    return xr.Variable(dims, values, variable.attrs | marks)


def _stored_private(private: Arrays) -> Variables:
    return {
        name: xr.Variable(
            [f"n{length}.{axis}" for axis, length in enumerate(values.shape)],
            values.view(np.int8) if values.dtype == bool else values,
            {"numpy_type": values.dtype.name},
        )
        for name, values in private.items()
    }


def decode(image: bytes, wanted: Wanted | None = None) -> Snapshot:
    """With `wanted`, the large arrays of a shard hold only those cells, and zeros elsewhere."""
    check_library()
    sealed = image[-12:-4] == _SEAL
    if not image.startswith(_HDF5_SIGNATURE) and not sealed:
        if _HDF5_SIGNATURE.startswith(image):
            raise Unreadable("is truncated: it holds no data")
        raise Unreadable("is not a spikesim result: it is not a NETCDF4 file")
    if sealed and zlib.crc32(memoryview(image)[:-12]).to_bytes(4, "big") != image[-4:]:
        raise Unreadable("is damaged: its checksum does not match. Restore it from a copy")
    try:
        with h5py.File(io.BytesIO(image), "r") as root:
            state, marks = _read_group(root[_PRIVATE]) if _PRIVATE in root else ({}, {})
            groups = {name for name in root if root.get(name, getclass=True) is h5py.Group}
            stages = [name for k in range(len(groups)) if (name := f"{_STAGE}{k}") in groups]
            private = {
                name: v.values.view(bool) if v.attrs.get("numpy_type") == "bool" else v.values
                for name, v in state.items()
            }
            cells = wanted(private) if wanted and sealed and "shard" in root.attrs else None
            datasets = [_decoded(*_read_group(root[name], cells)) for name in (*stages, "/")]
            datasets[:-1] = map(_restored, datasets, (f"_of_{name}" for name in stages))
    except (OSError, RuntimeError, KeyError) as error:
        raise Unreadable("is truncated or damaged. Copy it again, or restore it") from error
    except (TypeError, ValueError) as error:
        raise Unreadable(f"is not a spikesim result ({error})") from error
    others = tuple(sorted(groups - {_PRIVATE, *stages}))
    return Snapshot(datasets, private, str(marks.get("snapshot", "")), sealed, others)


def _decoded(stored: Variables, attributes: dict[str, object]) -> xr.Dataset:
    """The Dataset as a run returns it: in memory, with plain text and no tie to a file."""
    for variable in stored.values():
        fill = variable.attrs.get("_FillValue")
        if variable.dtype.kind == "i" and fill is not None and fill not in variable.values:
            del variable.attrs["_FillValue"]  # so that integers stay integers
    dataset = xr.decode_cf(xr.Dataset(stored, attrs=attributes), decode_timedelta=False)
    variables = {}
    for name, variable in dataset.variables.items():
        values = variable.values
        values = values.astype(str) if values.dtype == object else values
        variables[name] = xr.Variable(variable.dims, values, variable.attrs)
    data = {name: variables[name] for name in dataset.data_vars}
    return xr.Dataset(data, {name: variables[name] for name in dataset.coords}, dataset.attrs)


@functools.cache
def check_library() -> None:
    """Wheels of h5py and netCDF4 with one release of HDF5 clash, and sound files seem damaged."""
    try:
        with h5py.File(io.BytesIO(), "w") as file:
            file.create_dataset("probe", (1,), "i1").make_scale()
    except RuntimeError as error:
        raise SpikesimError(
            f"h5py {h5py.__version__} cannot read or write results here, since its copy of HDF5 "
            "clashes with that of another package, most likely netCDF4. Your files are unharmed. "
            "Install another version of either, as by: pip install --upgrade h5py netCDF4"
        ) from error


def _as_bytes(text: str) -> bytes:
    """A file name that is not UTF-8 is spelt out, so that every reader can decode it."""
    return text.encode(errors="backslashreplace")


def _write_group(
    group: h5py.Group, variables: Variables, attributes: Mapping[str, object], ids: Iterator[int]
) -> None:
    """The variables hold numbers or characters. `ids` numbers the whole file's dimensions."""
    sizes = {str(k): n for variable in variables.values() for k, n in variable.sizes.items()}
    numbers, is_shard = dict(zip(sizes, ids, strict=False)), "shard" in attributes
    arrays = {
        name: _create(group, name, v.values, _cell_of(v.dims, v) if is_shard else None)
        for name, v in variables.items()
    }
    for name, size in sizes.items():
        title = name if name in arrays else f"{_BARE_DIMENSION}{size:10d}"
        if name not in arrays:
            arrays[name] = group.create_dataset(name, (size,), ">f4", track_order=True)
        arrays[name].make_scale(title)
        _set_attributes(arrays[name], {_ID: np.int32(numbers[name])})
    for name, variable in variables.items():
        dims = list(map(str, variable.dims))
        for axis, dim in enumerate(() if name in sizes else dims):
            h5py.h5ds.attach_scale(arrays[name].id, arrays[dim].id, axis)
        listed = {_IDS: np.array([numbers[dim] for dim in dims], np.int32)} if dims else {}
        _set_attributes(arrays[name], listed | variable.attrs)
    _set_attributes(group, attributes)


def _cell_of(dims: Sequence[Hashable], array: xr.Variable | h5py.Dataset) -> tuple[int, ...] | None:
    """The shape of one cell's part of a sweep's variable, if that is large."""
    axes = dims.index("replica") if "replica" in dims else 0
    shape = (1,) * axes + array.shape[axes:]
    return shape if axes and math.prod(shape) * array.dtype.itemsize >= _LARGE_CELL else None


def _create(
    group: h5py.Group, name: str, values: NDArray[Any], chunks: tuple[int, ...] | None
) -> h5py.Dataset:
    options: dict[str, object] = {"fletcher32": True} if values.ndim and values.size else {}
    options["chunks"] = chunks
    if values.nbytes > 4096 and (values.nbytes < _COMPRESS_UP_TO or _is_mostly_padding(values)):
        options |= {"compression": "gzip", "compression_opts": 1, "shuffle": True}
    return group.create_dataset(name, data=values, track_order=True, **options)


def _is_mostly_padding(values: NDArray[Any]) -> bool:
    """True of text and of one shard's records, which therefore compress quickly."""
    if values.dtype.kind != "f":
        return values.dtype.kind == "S"
    return bool(np.isnan(values.flat[::1009]).mean() > 0.6)


def _set_attributes(target: h5py.HLObject, attributes: Mapping[str, object]) -> None:
    for name, value in attributes.items():
        if isinstance(value, str):  # of a fixed length, since the other kind can crash a reader
            text = _as_bytes(value)
            kind = h5py.string_dtype("ascii" if text.isascii() else "utf-8", max(len(text), 1))
            value = np.array(text, kind) if text else h5py.Empty(kind)
        target.attrs[name] = value


def _read_group(
    group: h5py.Group, cells: Cells | None = None
) -> tuple[dict[str, xr.Variable], dict[str, object]]:
    """Its variables as they are stored, and its attributes."""
    arrays = {name: item for name, item in group.items() if isinstance(item, h5py.Dataset)}
    scales = {name: array for name, array in arrays.items() if array.is_scale}
    names = {int(np.ravel(a.attrs[_ID])[0]): name for name, a in scales.items() if _ID in a.attrs}
    variables = {}
    for name, array in arrays.items():
        if name in scales and _BARE_DIMENSION in str(_plain(array.attrs.get("NAME", ""))):
            continue
        dims = _dimensions(name, array, names)
        if cells is not None and array.dtype.kind == "f" and _cell_of(dims, array):
            values = np.zeros(array.shape, array.dtype)  # which is free until it is written to
            for place in cells:
                values[place] = array[place]
        else:
            values = array.asstr()[...] if array.dtype == object else array[...]
        variables[name] = xr.Variable(dims, values, _attributes(array))
    return variables, _attributes(group)


def _dimensions(name: str, array: h5py.Dataset, names: dict[int, str]) -> list[str]:
    ids = array.attrs.get(_IDS, ())
    if len(ids) == array.ndim and set(ids) <= set(names):
        return [names[number] for number in ids]
    # Not every program lists them by number, and it is slow to ask for them by name.
    scales = (dim[0].name if len(dim) else name if array.is_scale else "" for dim in array.dims)
    return [path.rpartition("/")[2] or f"{name}_{axis}" for axis, path in enumerate(scales)]


def _attributes(source: h5py.HLObject) -> dict[str, object]:
    attributes = source.attrs
    return {name: _plain(attributes[name]) for name in attributes if name not in _HIDDEN}


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    if isinstance(value, h5py.Empty):
        return ""
    return value.decode(errors="replace") if isinstance(value, bytes) else value
