"""The type variables of graphs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

# For defaults, which `typing` has only from 3.13. cattrs depends on this package.
from typing_extensions import TypeVar

from surestep._compat_names import add_compat_names

__all__ = ["ContextT", "InputT", "OutputT", "StateT", "StateT_co", "StateT_contra"]

if TYPE_CHECKING:

    class _Dataclass(Protocol):
        __dataclass_fields__: ClassVar[dict[str, Any]]

    class _AttrsClass(Protocol):
        __attrs_attrs__: ClassVar[Any]

    class _PydanticModel(Protocol):
        def model_dump(self) -> Any: ...

    StateLike: TypeAlias = Mapping[Any, Any] | list[Any] | _Dataclass | _AttrsClass | _PydanticModel
else:
    StateLike = Any

StateT = TypeVar("StateT", bound=StateLike, default=Any)
StateT_co = TypeVar("StateT_co", bound=StateLike, covariant=True)
StateT_contra = TypeVar("StateT_contra", bound=StateLike, contravariant=True)
ContextT = TypeVar("ContextT", default=None)
InputT = TypeVar("InputT", bound=StateLike, default=Any)
OutputT = TypeVar("OutputT", bound=StateLike, default=Any)
NodeInputT = TypeVar("NodeInputT", bound=StateLike)


add_compat_names(__name__)
