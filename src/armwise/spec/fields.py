"""The frozen building blocks that every section of an experiment is made of."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from os import PathLike, fspath
from os.path import lexists
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WrapSerializer

from armwise.errors import ArmwiseError
from armwise.spec.limits import LARGEST, MOST_COLUMNS, SMALLEST, at_most
from armwise.text import masked

Value = TypeVar("Value")


def _without_pydantic(names: Iterable[str]) -> list[str]:
    """The names, less those that only pydantic defines."""
    inherited = set(dir(BaseModel)) - set(dir(object))
    return [name for name in names if name not in inherited and "pydantic" not in name]


if TYPE_CHECKING:
    _Model = BaseModel
else:

    class _ModelType(type(BaseModel)):
        def __dir__(cls) -> list[str]:  # what help() lists
            return _without_pydantic(super().__dir__())

    class _Model(BaseModel, metaclass=_ModelType, defer_build=True):
        pass


class Section(_Model):
    """A frozen group of keys. The docstring under a field is that key's description."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def _known_keys(cls) -> list[str]:
        """The keys that a file may have in this section."""
        return list(cls.model_fields)

    def __dir__(self) -> list[str]:
        return _without_pydantic(super().__dir__())

    def __setattr__(self, name: str, value: Any) -> None:
        if name in type(self).model_fields:
            raise ArmwiseError(f"An experiment is frozen. To change {name}, make a new one.")
        super().__setattr__(name, value)


class FrozenMap(Mapping[str, Value]):
    """A read-only dict that, unlike MappingProxyType, can be hashed and pickled."""

    def __init__(self, items: Mapping[str, Value]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> Value:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


def _as_label(value: object) -> object:
    """Arms called 0 and 1, or false and true, are often written without quotes."""
    return str(value).lower() if isinstance(value, Integral) else value


def _as_list(value: object) -> object:
    return (value,) if isinstance(value, str) else value


def is_address(value: object) -> bool:
    """Whether what should be a path holds a password."""
    path = fspath(value) if isinstance(value, PathLike) else value
    return isinstance(path, str) and masked(path) != path and not lexists(path)


def refuse_addresses(*paths: object) -> None:
    """Before a path is taken apart, as its pieces no longer show which of them is secret."""
    if any(map(is_address, paths)):
        raise ArmwiseError(
            "A database address or a password was given in place of a file. Name a database in "
            'the experiment, under [data]: source = { postgres = "ADDRESS", table = "name" }.'
        )


def _as_path(value: object) -> object:
    if is_address(value):
        raise ValueError("is an address. Give the path of a file.")
    return fspath(value) if isinstance(value, PathLike) else value


def _of_usual_size(value: float) -> float:
    if value and not SMALLEST <= abs(value) <= LARGEST:
        raise ValueError(f"= {value:g} is absurd. Use a size from {SMALLEST:g} to {LARGEST:g}.")
    return value


Name = Annotated[str, Field(strict=True, min_length=1)]
Label = Annotated[Name, BeforeValidator(_as_label)]
Location = Annotated[Name, BeforeValidator(_as_path)]
Names = Annotated[
    tuple[Name, ...],
    BeforeValidator(_as_list),
    AfterValidator(lambda names: tuple(dict.fromkeys(names))),
    at_most(MOST_COLUMNS, "names"),
]
Number = Annotated[float, Field(strict=True)]
USUAL_SIZE = AfterValidator(_of_usual_size)  # after any bounds, or the schema loses them
Amount = Annotated[Number, USUAL_SIZE]
Positive = Annotated[Number, Field(gt=0), USUAL_SIZE]
Share = Annotated[Number, Field(gt=0, lt=1), USUAL_SIZE]
Count = Annotated[int, Field(strict=True, gt=0)]
Flag = Annotated[bool, Field(strict=True)]
Table = Annotated[
    Mapping[Label, Value],
    AfterValidator(FrozenMap),
    WrapSerializer(lambda table, serialize: serialize(dict(table))),
]
